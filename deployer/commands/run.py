"""`run`: the whole plan, from its files to pruning or to a rollback."""

from deployer.engine.conclusion import Ending
from deployer.engine.load import load
from deployer.engine.locate import locate
from deployer.engine.locking import lock
from deployer.engine.numbering import number_release
from deployer.engine.removed_steps import find_removed
from deployer.engine.run_release import run_release
from deployer.engine.session import Session


def run(session: Session) -> Ending:
    loaded = locate(session, load(session, render=True))
    lock(session)
    removed = find_removed(session, loaded)
    number = number_release(loaded, removed)
    return run_release(session, loaded, number, removed)
