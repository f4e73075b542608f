"""The ways in which a request to an API goes wrong."""

import json
import random
import threading

from integration.resilience.proxy import Exchange

SHARE = 0.2
_NO_LEADER = {
    "Nomad": "No cluster leader",
    "Kubernetes": json.dumps({"kind": "Status", "code": 500, "message": "etcdserver: leader changed"}),
}
_NO_LEADER["Helm"] = _NO_LEADER["Kubernetes"]


def reset(exchange):
    """What the proxy does when nothing is answered."""


def too_many(exchange):
    exchange.answer(429, "Too many requests")


def too_many_retry_after(exchange):
    exchange.answer(429, "Too many requests", Retry_After="1")


def server_error(exchange):
    exchange.answer(500, "Internal Server Error")


def bad_gateway(exchange):
    exchange.answer(502, "<html><h1>502 Bad Gateway</h1></html>")


def unavailable(exchange):
    exchange.answer(503, "no healthy upstream")


def no_leader(exchange):
    exchange.answer(500, _NO_LEADER.get(type(exchange.server.platform).__name__, "Internal Server Error"))


def cut_short(exchange):
    exchange.relay(cut=True)


def after_it_took_effect(fault):
    def spoil(exchange):
        if exchange.is_write:
            exchange.forward()
        fault(exchange)

    return spoil


QUICK = {
    **{fault.__name__: fault for fault in (reset, too_many, too_many_retry_after, bad_gateway, unavailable)},
    **{fault.__name__: fault for fault in (server_error, no_leader, cut_short)},
    **{f"{fault.__name__}_late": after_it_took_effect(fault) for fault in (reset, bad_gateway, no_leader)},
}
TIMEOUTS = {"silence": Exchange.stay_silent, "silence_late": after_it_took_effect(Exchange.stay_silent)}


class Spoiler:
    """A proxy's `meddle`. A timeout costs half a minute, so a run has at most one, and only if it is told so."""

    def __init__(self, seed, timeout):
        self._random, self._lock = random.Random(seed), threading.Lock()
        self._faults = QUICK | TIMEOUTS if timeout else QUICK
        self.requests, self.spoiled = 0, []

    def __call__(self, exchange):
        # Helm gives up at a failed read, and makes dozens: it would never get as far as a write.
        if exchange.headers.get("User-Agent", "").startswith("Helm") and not exchange.is_write:
            return exchange.relay()
        with self._lock:
            self.requests += 1
            fault = Exchange.relay
            if self._random.random() < SHARE:
                name, fault = self._random.choice(list(self._faults.items()))
                self._faults = QUICK if name in TIMEOUTS else self._faults
                self.spoiled.append(f"{name}: {exchange}")
        fault(exchange)
