"""The deployment that the BOSH tests use: three web instances, a database and an errand."""

import json

NO_WAIT = {"stable_for": "0s", "blocked_for": "1s"}


def manifest(version="1", name="shop", web=3, **properties):
    def group(group_name, release, instances, **keys):
        jobs = [{"name": group_name, "release": release, "properties": properties if group_name == "web" else {}}]
        return {"name": group_name, "instances": instances, "stemcell": "default", "jobs": jobs, **keys}

    return {
        "name": name,
        "releases": [{"name": "shop", "version": version}, {"name": "postgres", "version": "40"}],
        "stemcells": [{"alias": "default", "os": "ubuntu-jammy", "version": "1.100"}],
        "update": {"canaries": 1, "max_in_flight": 1},
        "instance_groups": [
            group("db", "postgres", 1),
            group("web", "shop", web),
            group("smoke-tests", "shop", 1, lifecycle="errand"),
        ],
    }


def stock(director):
    director.add_release("shop", *"12345")
    director.add_release("postgres", "40")
    director.add_stemcell("ubuntu-jammy", "1.100")


def write_plan(project, bosh=None, content=None, **options):
    """`project.run(version=2)` deploys that version of the release."""
    project.write("shop.yml", json.dumps(content or manifest("((version))")))
    settings = {"manifest": "shop.yml", "variables": {"version": "{{ version }}"}, **(bosh or {})}
    project.plan({"bosh": settings, "wait": NO_WAIT, **options}, vars={"version": 1})


def without_plan(project, command, *args):
    return project.deployer(command, "--target", "bosh", "--name", "shop", *args)


def hollow_out(bosh, instance="web/1"):
    """`bosh deploy --fix --recreate` over a stopped instance that has lost its VM."""
    bosh["shop"][instance].stop_and_lose_vm()
    return bosh.by_hand("POST", "/deployments", bosh["shop"].manifest, fix="true", recreate="true")


def is_serving(bosh, version):
    services = [instance for instance in bosh["shop"].instances if not instance.errand]
    up = all(i.state == "started" and i.vm and i.vm.processes and i.vm.job_state == "running" for i in services)
    return up and bosh["shop"].runs("shop") - {None} == {str(version)}
