"""A watch through expiry, cuts and noise."""

import json
from types import SimpleNamespace

import pytest

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS
from deployer.kube.client.watches import Watch


def line(kind, name="web", version="0", **fields):
    return (
        json.dumps({"type": kind, "object": {"metadata": {"name": name, "resourceVersion": version}, **fields}}) + "\n"
    )


class Server:
    """Each list has a later version; each watch gets the next of the given streams."""

    def __init__(self, *streams):
        self.streams, self.lists, self.watched_from = list(streams), 0, []

    def call(self, method, path, query):
        self.lists += 1
        return {"metadata": {"resourceVersion": f"list{self.lists}"}}

    def open(self, method, path, query, stream_for):
        self.watched_from.append(query["resourceVersion"])
        if isinstance(chunks := self.streams.pop(0), Exception):
            raise chunks
        return SimpleNamespace(read1=lambda size: chunks.pop(0).encode() if chunks else b"", close=chunks.clear)


def watching(server):
    watch = Watch(server, PODS, "shop", lambda item: item["metadata"]["name"] == "web")
    assert watch()  # what happened before it began is for the next look to see
    return watch


@pytest.mark.parametrize("expiry", [[line("ERROR", code=410, message="too old")], ApiError(410, {})])
def test_an_expired_watch_asks_for_a_look_and_starts_afresh(expiry):
    watch = watching(server := Server(expiry, [line("MODIFIED")]))
    assert watch() and watch()
    assert server.watched_from == ["list1", "list2"]


def test_a_closed_stream_goes_on_from_the_last_whole_event():
    change = line("MODIFIED", version="9")
    noise = [line("ADDED", "other", "5"), line("BOOKMARK", version="6"), change[:20]]
    watch = watching(server := Server(noise, [change[:20], change[20:]]))
    assert (watch(), watch()) == (False, True)
    assert (server.watched_from, server.lists) == (["list1", "6"], 1)
