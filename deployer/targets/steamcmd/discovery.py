"""Finding the app in an install directory, for `init` and for commands that have no plan."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from deployer.errors import Invalid
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.settings import SteamcmdSettings

# Their manifests sit beside a server's own: GoldSrc's games, and Steam's redistributables.
_COMPANION_APPS = {10, 70, 1007, 228980}
_MANIFEST_NAME = re.compile(r"appmanifest_(\d+)\.acf")


def _apps_in(folder: Path) -> list[int]:
    names = (_MANIFEST_NAME.fullmatch(file.name) for file in folder.glob("steamapps/*.acf"))
    return sorted({int(found[1]) for found in names if found} - _COMPANION_APPS)


def settings_for_folder(folder: str, app: str | None) -> SteamcmdSettings:
    apps = [found for found in _apps_in(Path(os.path.expanduser(folder))) if app in (None, str(found))]  # noqa: PTH111
    if len(apps) > 1:
        raise Invalid(f"{folder} holds the apps {', '.join(map(str, apps))}; choose one with --namespace APP")
    return SteamcmdSettings.model_construct(app=apps[0] if apps else 0, install_dir=folder)


def step_for(path: Path) -> dict[str, Any] | None:
    """For an install directory, or the app manifest in one."""
    named = _MANIFEST_NAME.fullmatch(path.name)
    folder = path.absolute().parent.parent if named else path
    apps = [int(named[1])] if named else _apps_in(folder)
    with suppress(OSError):
        if len(apps) == 1 and (manifest := Install(folder, apps[0]).manifest()):
            return {"app": apps[0], "install_dir": str(folder.resolve()), "branch": manifest.build.branch}
    return None
