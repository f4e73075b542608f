"""Small manifests that run on the test cluster. Tests break one thing in them."""

from integration.kubernetes.node import IMAGE

SERVE = "echo ok >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
CRASH = "echo cannot reach the `echo data`base >&2; exit 3"  # the words are in the log, never in the spec
CRASH_LOG = "cannot reach the database"


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def template(tag=1, script=SERVE, app="web", pod=None, **container):
    """`container` and `pod` add fields; None removes one."""
    main = {
        "name": "main",
        "image": f"{IMAGE}:{tag}",
        "command": ["sh", "-c", script],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
        **container,
    }
    main = {key: value for key, value in main.items() if value is not None}
    spec = {"terminationGracePeriodSeconds": 1, "containers": [main], **(pod or {})}
    return {"metadata": {"labels": {"app": app}}, "spec": spec}


def workload(kind, tag=1, script=SERVE, name="web", spec=None, **container):
    own = {"selector": {"matchLabels": {"app": name}}, "template": template(tag, script, name, **container)}
    return manifest("apps/v1", kind, name, spec={**own, **(spec or {})})


def deployment(tag=1, script=SERVE, replicas=1, spec=None, **keys):
    return workload("Deployment", tag, script, spec={"replicas": replicas, **(spec or {})}, **keys)


def job(script="true", name="migrate", spec=None, **container):
    pod = template(1, script, name, {"restartPolicy": "Never"}, readinessProbe=None, ports=None, **container)
    return manifest("batch/v1", "Job", name, spec={"backoffLimit": 0, "template": pod, **(spec or {})})


def config_map(name="settings", **data):
    return manifest("v1", "ConfigMap", name, data=data)


def service(name="web"):
    return manifest(
        "v1", "Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
    )


def env_from(name="settings"):
    return [{"configMapRef": {"name": name}}]
