"""The command: `python -m integration.benchmark [ROW...]`."""

import os
import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import click

from integration.benchmark import bad_deploys, fleets, many_objects, rollouts, sites, start_up, table, waits
from integration.benchmark.measuring import abandon, say

ROWS = {
    "bad-nomad": bad_deploys.on_nomad,
    "bad-kubernetes": bad_deploys.on_kubernetes,
    "rollout-nomad": rollouts.on_nomad,
    "rollout-kubernetes": rollouts.on_kubernetes,
    "rollout-helm": rollouts.with_helm,
    "new-kubernetes": many_objects.new,
    "unchanged-kubernetes": many_objects.unchanged,
    "jobs-nomad": fleets.hundred_jobs,
    "remote-kubernetes": many_objects.remote,
    "remote-nomad": fleets.remote,
    "reaction-nomad": waits.nomad_reaction,
    "reaction-kubernetes": waits.kubernetes_reaction,
    "quiet-nomad": waits.nomad_quiet,
    "quiet-kubernetes": waits.kubernetes_quiet,
    "help": start_up.help_text,
    "scale-kubernetes": many_objects.tenfold,
    "scale-nomad": fleets.tenfold,
}
_MOSTLY_ASLEEP = ("bad-", "quiet-")


def _chosen(words):
    def matching(word):
        return {name for name in ROWS if word in (name, *name.split("-"))}

    if unknown := [word for word in words if not matching(word)]:
        raise click.UsageError(f"there is no row `{unknown[0]}`. The rows are: {', '.join(ROWS)}")
    return [name for name in ROWS if not words or any(name in matching(word) for word in words)]


def _figure(name):
    say(f"{name}...")
    started = time.monotonic()
    try:
        figure = ROWS[name]()
    except Exception:  # the other rows are still worth their minutes
        say(traceback.format_exc())
        figure = table.Figure(name, "not measured", "", met=False)
    took = f"{name} took {time.monotonic() - started:.0f} s:"
    say("\n".join(filter(None, (took, table.line(figure.cells()), figure.details))))
    return figure


@click.command(epilog=f"The rows are: {', '.join(ROWS)}. One word of a name, such as `nomad`, picks all that have it.")
@click.argument("rows", nargs=-1)
def main(rows):
    """Measure deployer beside the raw commands, on servers of its own. Exits 1 if a target is missed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names, load = _chosen(rows), os.getloadavg()[0]
    figures = {name: _figure(name) for name in names if not name.startswith(_MOSTLY_ASLEEP)}
    together = [name for name in names if name not in figures]
    with ThreadPoolExecutor(len(ROWS)) as pool:
        try:
            figures |= zip(together, pool.map(_figure, together), strict=True)
        finally:
            abandon()
    print(table.report([figures[name] for name in names], sites.VERSIONS, load))
    raise SystemExit(not all(figure.met for figure in figures.values()))


main()
