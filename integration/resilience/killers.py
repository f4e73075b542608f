"""Ending a run at its write of a given number, with no help from deployer.

The moment is `before` or `after` for SIGKILL, or `during` for SIGTERM while the write is on its way.
"""

import itertools
import os
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

from integration.resilience.proxy import Exchange, put_proxy_before

_SIGNAL_SECONDS = 0.1  # for the run to notice it


def killer_for(platform):
    """Gives `kill(number, moment, arguments)`, which gives the run and the writes that it got to."""
    return partial(_at_request, put_proxy_before(platform)) if platform.address else partial(_at_call, platform)


def _at_request(proxy, number, moment, arguments):
    count, known, writes = itertools.count(1), threading.Event(), []

    def meddle(exchange):
        if not exchange.is_write:
            return exchange.relay()
        writes.append(str(exchange))
        if next(count) != number:
            return exchange.relay()
        known.wait()
        if moment == "during":
            started.process.send_signal(signal.SIGTERM)
            time.sleep(_SIGNAL_SECONDS)
            return exchange.relay()
        if moment == "after":
            exchange.forward()
        started.process.kill()
        started.process.wait()

    proxy.meddle = meddle
    started = proxy.platform.project.start(*arguments)
    known.set()
    run = started.finish()
    proxy.meddle = Exchange.relay
    return run, writes[:number]


def _at_call(platform, number, moment, arguments):
    note = platform.project.path.parent / "writes"
    note.write_text("")
    run = platform.project.start(*arguments, prepare=partial(_set_tripwire, number, moment, note)).finish()
    return run, note.read_text().splitlines()


def _set_tripwire(number, moment, note):
    """With no API, a write is a rename, a removal or the start of a command. Python's audit events show each."""
    count, root = itertools.count(1), str(note.parent)

    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, details):
        if event == "subprocess.Popen":
            # Not the shell that only ends the command's group, nor a question.
            what = " ".join(map(str, details[1]))
            if "read child" in what or what.endswith("running"):
                return
        elif event in ("os.rename", "os.remove", "shutil.rmtree"):
            what = str(details[event == "os.rename"])
            if not what.startswith(root) or what.endswith("writing"):
                return
        else:
            return
        with note.open("a") as writes:
            print(event, what[:60] if event == "subprocess.Popen" else Path(what).name, file=writes)
        if next(count) == number:
            if moment == "before":
                die()
            caller = sys._getframe(1)
            # A function in C has done its work at the next event; one in Python, when it returns.
            in_c = event.startswith("os.")
            sys.setprofile(lambda frame, kind, _: frame is caller and (in_c or kind == "return") and die())

    sys.addaudithook(audit)
