"""`command` migrations that write what they do to a log."""

from tests.engine.driver import step

COMMAND = {
    "run": ["sh", "-c", "echo up {{ env }} {{ tag }} >> log"],
    "rollback": ["sh", "-c", "echo down {{ env }} {{ tag }} to $DEPLOYER_PREVIOUS_tag >> log"],
}
MIGRATE = {"name": "migrate", "command": COMMAND, "when": "changed"}
VARS = {"tag": None, "env": "prod"}


def log(driver):
    return (driver.file.parent / "log").read_text().splitlines()


def web(service):
    return {**step(service), "name": "web"}


def run_all(driver, *tags):
    for tag in tags:
        assert driver.run(tag).exit_code == 0


def fragile(name, **options):
    """Its rollback fails while the file `stuck-NAME` is there."""
    down = f"test ! -e stuck-{name} && echo down {name} {{{{ tag }}}} >> log"
    return {**MIGRATE, "name": name, "command": {**COMMAND, "rollback": ["sh", "-c", down]}, **options}


def downs(driver):
    return [line.removeprefix("down ") for line in log(driver) if line.startswith("down")]
