"""The README's demo: three real runs of plans/nomad-web.yaml on a throwaway agent."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from integration.nomad.agent import Agent
from integration.nomad.binary import any_nomad
from testkit.tools import Unavailable

PLAN = "plans/nomad-web.yaml"
BROKEN = ["--var", "version=3", "--var", "database_url="]
# What to say, the arguments, the exit code, and the version that must be serving afterwards.
ACTS = [
    ("Version 1: a first deploy has no canary.", ["run", PLAN, "--var", "version=1"], 0, "1"),
    ("Version 2: its canary is checked, then promoted.", ["run", PLAN, "--var", "version=2"], 0, "2"),
    ("Version 3 is broken: it is explained and rolled back.", ["run", PLAN, *BROKEN], 1, "2"),
    ("What happened, from the record that Nomad keeps.", ["history", PLAN], 0, "2"),
]


def perform(agent):
    own = {name: value for name, value in os.environ.items() if not name.startswith(("NOMAD_", "DEPLOYER_"))}
    env = {**own, **agent.env, "DEPLOYER_STATE_DIR": str(agent.folder / "state"), "no_proxy": "127.0.0.1"}
    for story, arguments, code, version in ACTS:
        print(f"\n=== {story}\n$ {shlex.join(['deployer', *arguments])}", flush=True)
        ended = subprocess.run([sys.executable, "-m", "deployer", *arguments], cwd=Path(__file__).parents[2], env=env)
        serving = agent.serving("web")
        print(f"(exit {ended.returncode}; Nomad runs the versions {serving})", flush=True)
        if (ended.returncode, serving) != (code, [version] * 2):
            sys.exit(f"The demo went wrong: expected exit {code}, and version {version} twice.")


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print("Finding Nomad; the first time it may have to be downloaded.", flush=True)
        with Agent(any_nomad()) as agent:
            print(f"Started {agent.binary} on {agent.address}.")
            perform(agent)
    except Unavailable as error:
        sys.exit(f"The demo cannot run: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print("\nThe agent is stopped, and its files are removed.")


if __name__ == "__main__":
    main()
