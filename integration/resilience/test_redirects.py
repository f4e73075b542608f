"""Credentials never follow a redirect to another host."""

import uuid

import pytest

from integration.platforms.fixtures import NAMES, adaptor
from integration.resilience.operations import RUN, Story
from integration.resilience.proxy import put_proxy_before, start_proxy

HEADERS = ("Authorization", "Authentication-Token", "X-Nomad-Token")


@pytest.mark.parametrize("target", [name for name in NAMES if not adaptor(name).local_state])
@pytest.mark.parametrize("status", [302, 307])
def test_the_other_host_is_given_no_credentials(open_platform, target, status):
    """Each kind of request is redirected once. The other host has a trusted certificate, and relays what it gets."""
    story = Story(platform := open_platform(target))
    platform.project.env["NOMAD_TOKEN"] = str(uuid.uuid4())
    own, other = put_proxy_before(platform), start_proxy(platform, "127.0.0.2")
    redirected, given, leaked = set(), [], []

    def redirect(exchange):
        given.extend(name for name in HEADERS if name in exchange.headers)
        kind = (exchange.command, exchange.headers.get("User-Agent"))
        if kind in redirected or str(kind[1]).startswith("Helm"):  # the user's own program, which does follow one
            return exchange.relay()
        redirected.add(kind)
        exchange.answer(status, Location=other.url + exchange.path)

    def note(exchange):
        leaked.extend(f"{name} in {exchange}" for name in HEADERS if name in exchange.headers)
        exchange.relay()

    own.meddle, other.meddle = redirect, note
    story.write()
    while True:
        before = len(redirected)
        run = story.run(*RUN)
        assert not leaked and "Traceback" not in run.text, run.text
        assert run.code != 0 or platform.serves(story.newest), run.text
        if len(redirected) == before:
            break
    assert given and len(redirected) > 2
    run.expect(0)
