"""The command: `python -m integration.benchmark [ROW...]`."""

import os
import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import click

from integration.benchmark import bad_deploys, good_deploys, sites, table, waits
from integration.benchmark.measuring import abandon, say

ROWS = {
    "bad-nomad": bad_deploys.on_nomad,
    "bad-kubernetes": bad_deploys.on_kubernetes,
    "rollout-nomad": good_deploys.nomad_rollout,
    "rollout-kubernetes": good_deploys.kubernetes_rollout,
    "new-kubernetes": good_deploys.new_objects,
    "unchanged-kubernetes": good_deploys.unchanged_objects,
    "jobs-nomad": good_deploys.many_jobs,
    "reaction-nomad": waits.nomad_reaction,
    "reaction-kubernetes": waits.kubernetes_reaction,
    "quiet-nomad": waits.nomad_quiet,
    "quiet-kubernetes": waits.kubernetes_quiet,
    "help": good_deploys.help_text,
    "scale-kubernetes": good_deploys.ten_thousand_objects,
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
    say(f"{name}: {figure.result} (after {time.monotonic() - started:.0f} s)")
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
