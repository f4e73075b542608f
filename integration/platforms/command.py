"""The `command` target, on a site that is one file."""

from integration.platforms.base import SECRET_VALUE, Platform, local_locks

# The site's file is replaced in one step, and the script is safe to repeat.
INSTALL = """\
echo "$1" >> "$SITE/log"
echo "$1 $2" > "$SITE/next" && mv "$SITE/next" "$SITE/live"
[ "$2" = well ] || { echo "cannot reach the database $PASSWORD"; exit 1; }
"""


class Command(Platform):
    prunes = recreates = False
    local_state = True

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.site = project.path.parent / "site"
        self.site.mkdir()
        (self.site / "log").touch()
        project.write("install.sh", INSTALL)

    def step(self, release):
        command = {
            "run": ["sh", "install.sh", "{{ version }}", "sick" if release.broken else "well"],
            "rollback": ["sh", "-c", 'sh install.sh "${DEPLOYER_PREVIOUS_version:?}" well'],
            "env": {"SITE": str(self.site), "PASSWORD": SECRET_VALUE if release.secret else ""},
        }
        check = {"command": ["grep", "-q", "well", str(self.site / "live")]}
        return {"command": command, "when": "changed", "checks": [check]}

    def deploy_by_hand(self, version):
        (self.site / "live").write_text(f"{version} well\n")

    def sicken(self):
        ((version, _),) = self.instances()
        (self.site / "live").write_text(f"{version} sick\n")

    def instances(self):
        lines = [file.read_text().split() for file in self.site.glob("live")]
        return [(int(version), health == "well") for version, health in lines]

    def rollouts(self):
        return len((self.site / "log").read_text().split())

    def locks(self):
        return local_locks(self.project)
