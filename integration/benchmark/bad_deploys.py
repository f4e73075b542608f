"""How soon a bad deploy is over, and whether a good one is let through."""

import re
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

from integration.benchmark import cases, sites
from integration.benchmark.measuring import DEPLOYER, Command, say, typical
from integration.benchmark.table import Figure, duration, markdown
from testkit.waiting import eventually

_BUSY = threading.Lock()  # the platforms take turns at setting up, and share the sleeping
_GIVE_UP_SECONDS = 610  # past the progress deadline of both platforms
_AT_ONCE = 4


def on_nomad():
    return _compare("Nomad", sites.nomad, sites.NomadSite.raw, cases.NOMAD_LIVE, cases.NOMAD, times=40)


def on_kubernetes():
    return _compare(
        "Kubernetes", sites.kubernetes, sites.KubernetesSite.raw, cases.KUBERNETES_LIVE, cases.KUBERNETES, times=30
    )


def _compare(platform, server, tools, live, all_cases, times):
    bad = [case for case in all_cases if case.cause]
    with ExitStack() as stack:
        with _BUSY, ThreadPoolExecutor(_AT_ONCE) as few:
            new_site = stack.enter_context(server())
            sleepers = stack.enter_context(ThreadPoolExecutor(len(bad)))

            def start_raw(case):
                rivals = {tool: _arranged(new_site(), case, live, tool) for tool in tools}
                return sleepers.submit(_quickest_refusal, rivals)

            raw = dict(zip((case.name for case in bad), few.map(start_raw, bad), strict=True))
        # One at a time: there is time while the raw commands wait, and a quick refusal is mostly work for a processor.
        ours = [_judged(_arranged(new_site(), case, live), case) for case in all_cases]
        theirs = {name: future.result() for name, future in raw.items()}
    return _figure(platform, all_cases, ours, theirs, times)


def _arranged(site, case, live, tool=None):
    """With version 1 deployed by the same tool, and version 2 written."""
    site.provide(tool)
    if case.live:
        site.write(live, wait={"stable_for": "0s"})
        site.run(site.raw.get(tool, DEPLOYER)).succeeded()
    case.arrange(site)
    site.write(case.spec)
    return site


def _judged(site, case):
    """deployer's cost, and what was wrong with its run, if anything."""
    before = site.fingerprint()
    cost, wanted = site.run(DEPLOYER, counted=True), ["1" if case.cause else "2"] * 2
    if cost.code not in ((1, 3) if case.cause else (0,)):
        say(cost.output)
        return cost, f"exit {cost.code}"
    if case.cause and not re.search(case.cause, cost.output):
        say(cost.output)
        return cost, "no cause given"
    if cost.code == 3 and site.fingerprint() != before:
        return cost, "refused after a change"
    if case.live:
        with suppress(AssertionError):
            eventually(lambda: site.serving() == wanted, seconds=2)
        if (serving := site.serving()) != wanted:
            return cost, f"left {serving} serving"
    return cost, None


def _quickest_refusal(rivals):
    """The first raw command to fail, and its cost. One that never ends counts as failing when it is given up on."""
    commands, refusals = {}, []

    def stop_all():
        for command in commands.values():
            command.stop()

    def await_one(tool):
        cost = commands[tool].finish()
        if cost.code != 0:
            refusals.append((tool, replace(cost, requests=len(taps[tool][0].requests))))
            stop_all()

    with ExitStack() as stack:
        taps = {tool: stack.enter_context(site.tapped()) for tool, site in rivals.items()}
        commands |= {tool: Command(site.project, site.raw[tool], taps[tool][1]) for tool, site in rivals.items()}
        timer = threading.Timer(_GIVE_UP_SECONDS, stop_all)
        timer.start()
        stack.callback(timer.cancel)
        with ThreadPoolExecutor(len(commands)) as pool:
            list(pool.map(await_one, commands))
    return refusals[0] if refusals else None


def _figure(platform, all_cases, ours, theirs, times):
    pairs, lines = [], []
    for case, (cost, fault) in zip(all_cases, ours, strict=True):
        raw = "reports success" if case.cause else ""
        if refusal := theirs.get(case.name):
            tool, raw_cost = refusal
            pairs.append((cost, raw_cost))
            raw = f"{tool}: {duration(raw_cost.seconds)}{' and still waiting' if raw_cost.code is None else ''}"
        verdict = fault or ("right, with nothing touched" if cost.code == 3 else "right")
        lines.append((case.name, "bad" if case.cause else "good", duration(cost.seconds), verdict, raw))
    own, raw = (_mean(costs) for costs in zip(*pairs, strict=True))
    sooner, wrong = raw.seconds / own.seconds, sum(bool(fault) for _, fault in ours)
    return Figure(
        f"Bad deploys on {platform}",
        f"{sooner:.1f} times sooner; {len(ours) - wrong} of {len(ours)} cases right",
        f"{times} times; all right",
        sooner >= times and not wrong,
        own,
        raw,
        "the quicker raw command",
        markdown((f"Case on {platform}", "Kind", "deployer", "Its verdict", "The quicker raw command"), lines),
    )


def _mean(costs):
    ended = [cost for cost in costs if cost.code is not None] or costs
    seconds = statistics.geometric_mean(cost.seconds for cost in costs)
    return replace(typical(ended), seconds=seconds, requests=round(statistics.median(c.requests for c in costs)))
