"""Small jobspecs for tests. Each task has the VERSION that it was deployed with in its environment."""

import sys

from deployer.quoting import to_hcl

SLEEP = "exec sleep 3600"
CRASH = "echo FATAL: no $(echo DATABASE)_URL >&2; exit 1"
SERVE = (
    "echo $VERSION > local/index.html; "
    f"exec {sys.executable} -S -m http.server $NOMAD_PORT_http --bind 127.0.0.1 --directory local"
)
NO_NODE = 'constraint {\n attribute = "${attr.kernel.name}"\n value = "plan9"\n}'
NO_LOGS = "logs {\n disabled = true\n}"
PORT = 'network {\n port "http" {}\n}'
QUICK_RESTARTS = 'restart {\n attempts = 5\n delay = "1s"\n interval = "10m"\n}'


def task(name="app", script=SLEEP, version="1", extra="", command="/bin/sh", memory=16):
    return f"""
    task "{name}" {{
      driver = "raw_exec"
      env {{
        VERSION = "{version}"
      }}
      config {{
        command = "{command}"
        args    = ["-c", {to_hcl(script)}]
      }}
      resources {{
        cpu    = 20
        memory = {memory}
      }}
      {extra}
    }}"""


def jobspec(name, *, kind="service", count=2, update=None, top="", group="", restart=QUICK_RESTARTS, **main):
    """`update` holds the update block's settings; `main` goes to the main task."""
    settings = {"min_healthy_time": "1s", **(update or {})}
    block = "\n".join(["update {", *(f"  {key} = {to_hcl(value)}" for key, value in settings.items()), "}"])
    return f"""
job "{name}" {{
  datacenters = ["dc1"]
  type        = "{kind}"
  {top}
  {block if kind == "service" or update else ""}
  group "app" {{
    {"" if kind in ("system", "sysbatch") else f"count = {count}"}
    {restart}
    {task(**main)}
    {group}
  }}
}}
"""


def quick(name, update=None, **keys):
    """A job that rolls out at once, and has no log processes."""
    update = {"min_healthy_time": "100ms", "max_parallel": 9, **(update or {})}
    update = None if keys.get("kind") == "batch" else update
    return jobspec(name, **{"count": 1, "update": update, "extra": NO_LOGS, **keys})


def other_group(name, version="1", count=1, extra=""):
    """For the `top` of a jobspec."""
    return f'group "{name}" {{\n count = {count}\n {extra}\n {task(version=version, extra=NO_LOGS)}\n}}'


def gate(project, passes=True):
    """A check that waits until `project.write("go", "")`."""
    script = f"until [ -e {project.path}/go ]; do sleep 0.1; done; exit {int(not passes)}"
    return {"command": ["sh", "-c", script]}


def deploy(project, spec, **step):
    project.write("job.hcl", spec)
    project.plan({"nomad": {"job": "job.hcl"}, **step})
    return project.run()
