"""Webhooks on the start and the result of a release. Nothing that goes wrong here changes the outcome."""

import threading
from urllib.parse import unquote, urlsplit

from deployer.engine.holder import ci_link, this_user
from deployer.engine.session import Session
from deployer.errors import Transient
from deployer.plan.schema import Webhook
from deployer.report import slack
from deployer.report.events import Event
from deployer.report.result import Outcome, Result
from deployer.unset import unset_names

_COMMANDS = ("run", "promote", "rollback")
_TIMEOUT = 5.0
_SECONDS_TO_DELIVER = 12.0
_SECONDS_AFTER_SIGNAL = 0.5
_PAUSES_WHEN_BUSY = (0.5, 2.0)


class Notifier:
    """Sends from threads, so that a slow receiver holds up neither the deploy nor another receiver."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._started = False
        self._latest: dict[int, threading.Thread] = {}
        session.reporter.add(self._hear)

    def finish(self, result: Result) -> None:
        session = self._session
        # A poller looks often, and mostly finds nothing to do or tries again later.
        news = result.outcome in (Outcome.INVALID, Outcome.REFUSED) and not result.retryable
        if session.request.polled and not self._started and not news:
            return
        self._send({"result", "failure" if result.exit_code else "success"}, {"event": "result", **result.as_fields()})
        began = session.clock.monotonic()
        for position, thread in self._latest.items():
            while thread.is_alive() and session.clock.monotonic() - began < self._patience():
                thread.join(0.05)
            if thread.is_alive():
                self._warn(self._webhooks()[position], "no answer in time")

    def _patience(self) -> float:
        return _SECONDS_AFTER_SIGNAL if self._session.clock.halted_by else _SECONDS_TO_DELIVER

    def _hear(self, event: Event) -> None:
        session = self._session
        if event["event"] == "phase" and not self._started and session.plan:
            self._started = True
            self._send({"start"}, {"event": "start", "command": session.command, "plan": session.plan.name})

    def _webhooks(self) -> list[Webhook]:
        session = self._session
        return session.plan.options.notify if session.plan and session.command in _COMMANDS else []

    def _send(self, occasions: set[str], fields: Event) -> None:
        for position, webhook in enumerate(self._webhooks()):
            if unset_names(webhook):
                self._warn(webhook, f"`{unset_names(webhook)[0]}` was not given")
            elif occasions.intersection(webhook.events):
                about = {"commit": self._session.request.commit, "by": this_user(), "link": ci_link()}
                arguments = (webhook, self._session.reporter.masked({**fields, **about}), self._latest.get(position))
                self._latest[position] = threading.Thread(target=self._deliver, args=arguments, daemon=True)
                self._latest[position].start()

    def _deliver(self, webhook: Webhook, event: Event, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        try:
            trouble = _post(webhook, slack.message(event) if webhook.format == "slack" else event)
        except Exception as error:  # its text may hold the URL, which is a credential
            trouble = type(error).__name__
        if trouble:
            self._warn(webhook, trouble)

    def _warn(self, webhook: Webhook, trouble: str) -> None:
        self._session.reporter.emit("warning", None, f"could not notify {urlsplit(webhook.url).hostname}: {trouble}")


def _post(webhook: Webhook, body: Event) -> str | None:
    """What went wrong, if anything. A message whose answer was lost is not sent again."""
    from deployer import web

    address = urlsplit(webhook.url)
    auth = (unquote(address.username), unquote(address.password or "")) if address.username else None
    pauses = list(_PAUSES_WHEN_BUSY)
    with web.Session() as session:
        while True:
            try:
                response = session.post(webhook.url, json=body, headers=webhook.headers, auth=auth, timeout=_TIMEOUT)
            except Transient as error:
                if error.__cause__:
                    return f"no answer ({type(web.root_cause(error)).__name__})"
                if not pauses:
                    return "it is busy"
                threading.Event().wait(max(pauses.pop(0), error.retry_after or 0))
            else:
                return None if response.status_code < 300 else f"it answered {response.status_code}"
