"""A stand-in for the SteamCMD program. `fixtures.Steam` installs it behind a shell wrapper.

Its first argument is a folder with steam.json, which is Steam's side: apps, accounts and faults.
The client's side is on disk where SteamCMD keeps it. Every answer follows from those two.
"""

import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

WORLD = Path(sys.argv[1])
STEAM = json.loads((WORLD / "steam.json").read_text())
FAULTS = STEAM["faults"]
ROOT = Path(STEAM.get("root") or Path.home() / "Steam")
APPINFO, PACKAGEINFO = ROOT / "appcache/appinfo.vdf", ROOT / "appcache/packageinfo.vdf"
TOKENS = ROOT / "config/config.vdf"
RESTART = 42


class Failure(Exception):
    def __init__(self, line, code):
        self.line, self.code = line, code


def say(text, end="\n"):
    if FAULTS.get("ansi"):
        text = f"\x1b[0m{text}\x1b[1m"
    print(text, end=end, flush=sys.stdout.isatty())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def append(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(line + "\n")


def record(**event):
    append(WORLD / "calls.jsonl", json.dumps(event))


def spend(fault):
    """Whether a fault strikes. A number is how many more times it will."""
    left = FAULTS.get(fault)
    if left and left is not True:
        FAULTS[fault] = left - 1
        save_steam()
    return bool(left)


def save_steam():
    write(WORLD / "steam.json.new", json.dumps(STEAM))
    (WORLD / "steam.json.new").replace(WORLD / "steam.json")


def hang():
    sys.stdout.flush()
    write(WORLD / "hanging", str(os.getpid()))
    time.sleep(600)
    sys.exit(1)


def pass_through(point):
    if FAULTS.get("hang_at") == point:
        hang()


def prompt(text):
    say(text, end="")
    write(WORLD / "hanging", str(os.getpid()))
    if not sys.stdin.readline():
        hang()


def dump(key, value, depth=0):
    tabs = "\t" * depth
    if not isinstance(value, dict):
        return f'{tabs}"{key}"\t\t"{value}"\n'
    return f'{tabs}"{key}"\n{tabs}{{\n{"".join(dump(k, v, depth + 1) for k, v in value.items())}{tabs}}}\n'


class Console:
    def __init__(self):
        self.settings, self.user, self.folder, self.cold, self.failed = {}, None, None, not APPINFO.exists(), 0

    def run(self, word, *args):
        if word.startswith("@"):
            self.settings[word] = args[0]
            return say(f'"{word}" = "{args[0]}"')
        try:
            getattr(self, f"do_{word}", lambda *_: say(f"Command not found: {word}"))(*args)
        except Failure as failure:
            say(failure.line)
            self.failed = failure.code
            if self.settings.get("@ShutdownOnFailedCommand", "1") == "1":
                self.do_quit()

    def do_quit(self):
        say("Unloading Steam API...OK")
        sys.exit(0 if FAULTS.get("always_exit_0") else self.failed)

    def do_runscript(self, name):
        script = Path(name)
        record(script=name, mode=script.stat().st_mode & 0o777, folder_mode=script.parent.stat().st_mode & 0o777)
        for line in script.read_text().splitlines():
            if line.strip() and not line.startswith("//"):
                say(line)
                self.run(*shlex.split(line.replace("\\", "\\\\")))

    def do_force_install_dir(self, folder):
        if self.user:
            say("Please use force_install_dir before logon!")
        else:
            self.folder = Path(folder)

    def do_app_set_config(self, *args):
        record(config=args)

    def do_login(self, user, password=None, code=None):
        record(login=user)
        logins = (WORLD / "calls.jsonl").read_text().count('{"login"')
        who = "Connecting anonymously" if user == "anonymous" else f"Logging in user '{user}' [U:1:0]"
        say(f"{who} to Steam Public...", end="")
        if logins > FAULTS.get("most_logins", logins):
            raise Failure("FAILED (Rate Limit Exceeded)", 5)
        if user != "anonymous":
            self.authenticate(user, password, code)
        say("Failed to init SDL priority manager: SDL not found\nOK\nWaiting for client config...OK")
        if spend("login_timeouts"):
            return say("Waiting for user info...FAILED (Timed out)\nOK")
        say("Waiting for user info...OK")
        self.user = user

    def authenticate(self, user, password, code):
        account = STEAM["accounts"].get(user, {})
        if password is None and TOKENS.exists() and user in TOKENS.read_text().split():
            return
        if password is None:
            say("Cached credentials not found.")
            if self.settings.get("@NoPromptForPassword") == "1" and not FAULTS.get("always_prompts"):
                raise Failure("FAILED (No cached credentials and @NoPromptForPassword is set)", 5)
            prompt("password: ")
        if password != account.get("password"):
            raise Failure("FAILED (Invalid Password)", 5)
        if account.get("guard") == "mobile":
            say("Please confirm the login in the Steam Mobile app on your phone.\nWaiting for confirmation...")
            hang()
        if account.get("guard") and code is None:
            if account["guard"] == "email":
                say("This computer has not been authenticated for your account using Steam Guard.")
            prompt("Steam Guard code:" if account["guard"] == "email" else "Two-factor code:")
        if account.get("guard"):
            if code != account.pop("code", None):
                raise Failure("FAILED (Two-factor code mismatch)", 5)
            save_steam()
        append(TOKENS, user)

    def app_info(self, app):
        """What the cache holds, which is filled once and then goes stale."""
        if not self.user:
            raise Failure("ERROR! Failed to request AppInfo update, not online or not logged in to Steam.", 8)
        cached = json.loads(APPINFO.read_text()) if APPINFO.exists() else {}
        if app not in cached and app in STEAM["apps"]:
            cached[app] = {name: branch["build"] for name, branch in STEAM["apps"][app]["branches"].items()}
            write(APPINFO, json.dumps(cached))
            write(PACKAGEINFO, "packages")
        return cached.get(app, {})

    def do_app_info_update(self, *_):
        self.require_sound_caches()

    def do_app_info_request(self, app):
        self.require_sound_caches()
        self.app_info(app)

    def require_sound_caches(self):
        if FAULTS.get("spoilt_caches") and (APPINFO.exists() or PACKAGEINFO.exists()):
            raise Failure("ERROR! Timed out waiting for AppInfo update.", 1)
        if FAULTS.pop("spoilt_caches", None):
            save_steam()
        if FAULTS.get("appinfo_down"):
            raise Failure("ERROR! Timed out waiting for AppInfo update.", 1)

    def do_app_info_print(self, app):
        builds = self.app_info(app)
        if not builds or (self.cold and FAULTS.get("cold_cache")):
            say(f"No app info for AppID {app} found, requesting...")
            return say(f'AppID : {app}, change number : 0/0, last change : Thu Jan  1 1970\n"{app}"\n{{\n}}')
        depots = {
            "1": {"manifests": {name: {"gid": "7", "buildid": "1"} for name in builds}},
            "branches": {name: {"buildid": build, "timeupdated": "1"} for name, build in builds.items()},
        }
        block = dump(app, {"common": {"name": "Error! Invalid Password: The Game"}, "depots": depots})
        say(f"AppID : {app}, change number : 123/0, last change : Thu Jan  1 1970")
        say(block[:-8] if FAULTS.get("cut_info") else block)

    def do_app_update(self, app, *args):
        record(update=[app, *args], platform=self.settings.get("@sSteamCmdForcePlatformType"))
        if FAULTS.get("does_nothing"):
            return
        if spend("update_spoils_caches"):
            FAULTS["spoilt_caches"] = True
            save_steam()
        self.require_sound_caches()
        self.app_info(app)
        known = STEAM["apps"].get(app)
        if not known or (self.cold and FAULTS.get("cold_cache")):
            raise Failure(f"ERROR! Failed to install app '{app}' (Missing configuration)", 8)
        if known.get("paid") and self.user == "anonymous":
            raise Failure(f"ERROR! Failed to install app '{app}' (No subscription)", 8)
        if known.get("platform", "linux") != self.settings.get("@sSteamCmdForcePlatformType", "linux"):
            raise Failure(f"ERROR! Failed to install app '{app}' (Invalid platform)", 8)
        Update(app, self.folder or ROOT / "steamapps/common" / app, args).run()


class Update:
    def __init__(self, app, folder, args):
        self.app, self.folder, self.validate = app, folder, args[-1:] == ("validate",)
        self.options = dict(zip(args[::2], args[1::2], strict=False))
        self.manifest = folder / f"steamapps/appmanifest_{app}.acf"
        self.old = self.manifest.read_text() if self.manifest.exists() else ""
        self.staged = folder / f"steamapps/downloading/{app}/chunks"
        self.installed = self.field("buildid") or "0"

    def field(self, key):
        found = re.findall(rf'"{key}"\s+"(.*)"', self.old)
        return found[-1] if found else None

    def run(self):
        if FAULTS.get("published_meanwhile"):
            STEAM["apps"][self.app]["branches"]["public"]["build"] = FAULTS.pop("published_meanwhile")
            save_steam()
        branches = STEAM["apps"][self.app]["branches"]
        asked = None if FAULTS.get("ignores_branch") else self.options.get("-beta")
        self.branch = asked if asked in branches else self.field("BetaKey") or "public"
        if branches[self.branch].get("password") not in (None, self.options.get("-betapassword")):
            raise Failure(f"ERROR! Password check for AppId {self.app} returned error Failure.", 8)
        self.build = self.installed if FAULTS.get("keeps_old_build") else branches[self.branch]["build"]
        current = (self.installed, self.field("StateFlags"), self.field("BetaKey")) == (self.build, "4", self.branch)
        if current and not self.validate:
            return say(f"Success! App '{self.app}' already up to date.")
        self.download()
        self.commit()
        self.write_manifest(4, self.build)
        pass_through("after-commit")
        say(f"Success! App '{self.app}' fully installed.")

    def progress(self, state, phase, done):
        percent = f"{done / 10:.2f}".replace(".", "," if FAULTS.get("decimal_comma") else ".")
        say(f" Update state (0x{state:x}) {phase}, progress: {percent} ({done} / 1000)")

    def fail(self, state, cause, done=0):
        self.write_manifest(state, self.installed, done)
        append(ROOT / "logs/content_log.txt", f"[2026-01-01 00:00:00] AppID {self.app} update canceled : {cause}")
        raise Failure(f"Error! App '{self.app}' state is 0x{state:X} after update job.", 8)

    def download(self):
        self.progress(0x3, "reconfiguring", 0)
        if self.validate:
            self.progress(0x5, "verifying install", 500)
        if FAULTS.get("stuck_manifest") and self.old:
            self.fail(0x6, "Access Denied")
        if FAULTS.pop("stuck_manifest", None):
            save_steam()
        if FAULTS.get("disk_full"):
            self.fail(0x206 if self.old else 0x202, 'Failed to preallocate (Not enough disk quota) "11.5 GB"')
        if FAULTS.get("corrupt_chunks") and not self.validate:
            self.fail(0x6A6, "Corrupt update files")
        done = len(self.staged.read_text()) if self.staged.exists() else 0
        self.write_manifest(0x402, self.installed, done)
        done = min(1000, done + FAULTS.get("bytes_per_connection", 1000))
        write(self.staged, "x" * done)
        self.progress(0x61, "downloading", done)
        pass_through("download")
        for _ in range(FAULTS.get("silent_tenths", 0)):
            time.sleep(0.1)
            append(self.staged.with_name("more"), "x")
        while FAULTS.get("repeats_progress"):
            time.sleep(0.05)
            self.progress(0x61, "downloading", done)
        if done < 1000:
            self.fail(0x402, "Connection lost", done)

    def commit(self):
        builds = STEAM["apps"][self.app]["builds"]
        had, files = builds.get(self.installed, {}), dict(builds[self.build])
        if FAULTS.get("omits_binary"):
            del files["bin/server"]
        self.progress(0x101, "committing", 1000)
        self.write_manifest(0x602, self.build)  # the build advances before the files are whole
        resumed = self.installed == self.build and self.field("StateFlags") != "4"
        for name in had.keys() - files.keys():
            (self.folder / name).unlink(missing_ok=True)
        for name, content in files.items():
            file = self.folder / name
            rehash = self.validate or resumed or not self.old
            if (not file.exists() or file.read_text() != content) if rehash else had.get(name) != content:
                write(file, content)
                file.chmod(0o755 if content.startswith("#!") else 0o644)
                pass_through("commit")
        self.staged.unlink()

    def write_manifest(self, state, build, done=1000):
        fields = {"appid": self.app, "Universe": 1, "name": "Game", "StateFlags": state, "installdir": "Game"}
        fields |= {"SizeOnDisk": 100, "buildid": build, "TargetBuildID": self.build, "UpdateResult": 0}
        fields |= {"BytesToDownload": 1000, "BytesDownloaded": done, "BytesToStage": 1000, "BytesStaged": done}
        mounted = self.branch if build == self.build else self.field("BetaKey") or "public"
        text = dump(
            "AppState", fields | {"UserConfig": {"BetaKey": self.branch}, "MountedConfig": {"BetaKey": mounted}}
        )
        if state == 4 and FAULTS.get("hang_at") == "manifest":
            write(self.manifest, text[: len(text) // 2])
            hang()
        write(self.manifest, text)


def main(args):
    record(argv=args)
    say(f"Redirecting stderr to '{ROOT}/logs/stderr.txt'\nLogging directory: '{ROOT}/logs'")
    say("[  0%] Checking for available updates...\n[----] Verifying installation...")
    if spend("self_updates"):
        say("[  0%] Downloading update...\n[----] Update complete, launching Steamcmd...")
        sys.exit(RESTART)
    say("Steam Console Client (c) Valve Corporation - version 1759461699\n-- type 'quit' to exit --")
    say("Loading Steam API...[S_API FAIL] SteamAPI_Init() failed\nOK\n")
    commands = []
    for word in args:
        if word.startswith("+"):
            commands.append([word[1:]])
        else:
            commands[-1].append(word)
    console = Console()
    for command in commands:
        console.run(*command)
    while True:
        prompt("Steam>")


if __name__ == "__main__":
    main(sys.argv[2:])
