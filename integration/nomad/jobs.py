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


def deploy(project, spec, **step):
    project.write("job.hcl", spec)
    project.plan({"nomad": {"job": "job.hcl"}, **step})
    return project.run()
