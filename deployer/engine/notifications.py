"""Webhooks on the start and the result of a release. Nothing that goes wrong here changes the outcome."""

from functools import partial
from urllib.parse import unquote, urlsplit

from deployer.clock import Clock
from deployer.engine.session import Session
from deployer.errors import Transient, Unreachable
from deployer.parallel import Task
from deployer.plan.schema import Webhook
from deployer.report import slack
from deployer.report.events import Event
from deployer.report.result import Outcome, Result
from deployer.retry import Retry
from deployer.state.holder import ci_link, this_user
from deployer.unset import unset_names

_COMMANDS = ("run", "promote", "rollback")
_TIMEOUT = 5.0
_SECONDS_TO_DELIVER = 12.0
_SECONDS_AFTER_SIGNAL = 0.5


class Notifier:
    """Sends from threads, so that a slow receiver holds up neither the deploy nor another receiver."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._started = False
        self._latest: dict[int, Task[None]] = {}
        session.reporter.add(self._hear)

    def finish(self, result: Result) -> None:
        session = self._session
        # A poller looks often, and mostly finds nothing to do or tries again later.
        news = result.outcome in (Outcome.INVALID, Outcome.REFUSED) and not result.retryable
        if not self._webhooks() or (session.request.polled and not self._started and not news):
            return
        self._send({"result", "failure" if result.exit_code else "success"}, {"event": "result", **result.as_fields()})
        began = session.clock.monotonic()
        for position, task in self._latest.items():
            while not task.done.is_set() and session.clock.monotonic() - began < self._seconds_to_wait():
                task.done.wait(0.05)
            if not task.done.is_set():
                self._warn(self._webhooks()[position], "no answer in time")

    def _seconds_to_wait(self) -> float:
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
                about = {"commit": self._session.commit, "by": this_user(), "link": ci_link()}
                arguments = (webhook, self._session.reporter.masked({**fields, **about}), self._latest.get(position))
                self._latest[position] = Task(partial(self._deliver, *arguments))

    def _deliver(self, webhook: Webhook, event: Event, earlier: Task[None] | None) -> None:
        if earlier:
            earlier.done.wait()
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

    def attempt() -> str | None:
        try:
            response = session.post(webhook.url, json=body, headers=webhook.headers, auth=auth, timeout=_TIMEOUT)
        except Transient as error:
            if error.__cause__ is None:  # it said that it is busy, so it has not taken the message
                raise
            return f"no answer ({type(web.root_cause(error)).__name__})"
        return None if response.status_code < 300 else f"it answered {response.status_code}"

    retry = Retry(Clock(), patience=0)  # a clock of its own, since an interrupted run notifies too
    with web.Session() as session:
        try:
            return retry.read(attempt)
        except Unreachable:
            return "it is busy"
