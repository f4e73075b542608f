"""What the conformance suite needs to know of the `symlink` target's platform."""

import shutil

from integration.platforms.base import Platform


class Symlink(Platform):
    symptom = "index.html is missing"
    recreates = False

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.root = project.path.parent / "site"
        self.current = self.root / "current"

    def step(self, release):
        _build(self.project.path / "public", release.version, release.broken)
        return {"symlink": {"source": "public", "root": str(self.root)}}

    def deploy_by_hand(self, version):
        _build(self.root / f"releases/by-hand-{version}", version)
        self.current.unlink(missing_ok=True)
        self.current.symlink_to(f"releases/by-hand-{version}")

    def sicken(self):
        (self.current / "index.html").unlink()

    def instances(self):
        return [(int(f.read_text()), (self.current / "index.html").exists()) for f in self.current.glob("version")]

    def rollouts(self):
        return self.current.lstat().st_ctime_ns if self.current.is_symlink() else 0

    def locks(self):
        return list(self.root.glob(".deployer/lock"))

    def stored(self):
        return {int(file.read_text()) for file in self.root.glob("releases/*/version")}


def _build(folder, version, broken=False):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "version").write_text(str(version))
    (folder / ("index.htm" if broken else "index.html")).write_text("hello")
