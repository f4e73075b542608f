"""The `prometheus` check."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self

from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator

from deployer.checks import pod_patterns
from deployer.checks.base import Check, CheckFailed, Subject
from deployer.checks.prometheus_client import NoData, NoSamples, Prometheus
from deployer.checks.settings import Period, WebAddress, trust
from deployer.clock import describe
from deployer.contracts.context import Context
from deployer.fields import Duration, Text, parse_duration
from deployer.web import Session

_RANGE = re.compile(r"\[((?:\d+(?:ms|s|m|h))+)[\]:]")
_LONGEST_LOOKBACK = 900.0
_LONGEST_FIRST_SCRAPE = 60.0
_COMPARED = "compared-with-stable"


class PrometheusCheck(Check):
    """Measures a query over a window, against limits or against the stable version. No data is not a pass."""

    url: WebAddress
    """The server, without /api/v1."""
    query: Text
    """PromQL. Every series that it gives must be within the limits. `$new_pods` is a pattern for their names."""
    max: FiniteFloat | None = None
    """The highest value that passes."""
    min: FiniteFloat | None = None
    """The lowest value that passes."""
    baseline: Text | None = None
    """The same measure for the stable version, as one series. `$stable_pods` is a pattern for their names."""
    max_ratio: FiniteFloat | None = Field(None, ge=0)
    """The value may be at most this many times the baseline."""
    min_ratio: FiniteFloat | None = Field(None, ge=0)
    """The value must be at least this many times the baseline."""
    margin: FiniteFloat = Field(0.0, ge=0)
    """Added to the room that a ratio leaves, for a baseline at or near zero."""
    window: Duration = 60.0
    """How long to measure, from the first data on."""
    interval: Period = 10.0
    """Between measurements."""
    delay: Duration = 0.0
    """Before the first measurement, for a version that must warm up."""
    failures: NonNegativeInt = 0
    """Measurements outside the limits that are forgiven. The last must be within them."""
    no_data_for: Duration = 120.0
    """How long to bear an empty answer, NaN or an unreachable server before failing."""
    headers: dict[str, Text] = {}
    """Request headers, such as Authorization or X-Scope-OrgID."""
    ca_cert: Text | None = None
    """The certificate authority to trust."""
    verify: bool = True
    """Whether to verify TLS certificates."""
    timeout: Period = 10.0
    """For each query."""
    retry_for: Duration = 0.0
    """How long a failing check is tried again, each time with a new window."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        ratios = self.max_ratio is not None or self.min_ratio is not None
        if not self.query.strip():
            raise ValueError("`query` must not be empty")
        if bool(self.baseline) != ratios or (self.margin and not ratios):
            raise ValueError("`baseline` goes with `max_ratio` or `min_ratio`, and `margin` with those")
        if self.max is None and self.min is None and not ratios:
            raise ValueError("give a limit: `max`, `min`, or `baseline` with `max_ratio`")
        if self.max is not None and self.min is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing could pass")
        if self.group:
            raise ValueError("`group` does not apply; choose the instances by their labels in `query`")
        return self

    def files(self) -> list[str]:
        return [self.ca_cert] if self.ca_cert else []

    def describe(self) -> str:
        return "prometheus " + " ".join(self.query.split())

    def attempt(self, subject: Subject) -> str:
        context, compare = subject.context, self._compares(subject)
        about = self.model_copy(update=pod_patterns.filled(subject, query=self.query, baseline=self.baseline))
        with self._connect(context) as server:
            context.clock.sleep(self.delay)
            try:
                measured = about._watch(server, subject, compare)
            except NoSamples as gap:
                return f"nothing to measure while the canaries get no requests: {gap}"
        if compare and _is_new(subject):
            context.journal.remember(_COMPARED, context.journal.attempt)
        return measured

    def _compares(self, subject: Subject) -> bool:
        """A version with no stable one beside it is excused only if it replaces none, or was compared as a canary."""
        if not self.baseline:
            return False
        if not subject.target.has_instances or any(not instance.current for instance in subject.instances):
            return True
        journal = subject.context.journal
        replaces = journal.last_good is not None and journal.last_good.id != subject.version.id
        due = _is_new(subject) and replaces and journal.memo.get(_COMPARED) != journal.attempt
        if due and pod_patterns.STABLE in self.baseline:
            subject.context.warn(f"`{self.describe()}` has no baseline: no stable pods ran beside it under requests")
            return False
        return due

    def _watch(self, server: Prometheus, subject: Subject, compare: bool) -> str:
        context, clock = subject.context, subject.context.clock
        # Counted rather than timed, so that a gap in the data does not use up the window.
        steps = math.ceil(self.window / self.interval)
        pause = self.window / steps if steps else self.interval
        seen_at = clock.monotonic()
        lookback_ends = seen_at + self._lookback(subject)
        # A first deploy may replace one that was made by hand, which only its data can show.
        tentative = not compare and _is_new(subject) and context.journal.memo.get(_COMPARED) != context.journal.attempt
        tentative = tentative and context.journal.last_good is None
        log: list[str] = []
        taken = failed = 0
        while True:
            context.checkpoint()
            try:
                within, said = self._measure(server, compare, tentative)
            except NoData as gap:
                said = str(gap)
                scraped = clock.monotonic() - seen_at >= min(self.no_data_for, _LONGEST_FIRST_SCRAPE)
                if scraped and isinstance(gap, NoSamples) and _gets_no_requests(subject):
                    raise
                if clock.monotonic() - seen_at >= self.no_data_for:
                    cause = f"no data for {describe(self.no_data_for)} (no_data_for): {said}"
                    raise CheckFailed(cause, "\n".join(log)) from None
            else:
                seen_at = clock.monotonic()
                if not within and seen_at < lookback_ends:
                    said += "; the query still covers the time before the rollback"
                else:
                    taken, failed = taken + 1, failed + (not within)
                    if failed > self.failures or (taken > steps and not within):
                        raise CheckFailed(said, "\n".join([*log, said]) if log else "")
                    if taken > steps:
                        return f"{said}, for {describe(self.window)}"
            if [said] != log[-1:]:
                context.say(said)
            log = [*log[-29:], said]
            clock.sleep(pause)

    def _lookback(self, subject: Subject) -> float:
        """How long a query such as `rate(errors[1m])` may blame a restored version for the one that failed."""
        if not subject.context.journal.attempt or _is_new(subject):
            return 0.0
        ranges = [parse_duration(found) for found in _RANGE.findall(self.query)]
        return min(max(ranges, default=0.0) + self.window, _LONGEST_LOOKBACK)

    def _measure(self, server: Prometheus, compare: bool, tentative: bool) -> tuple[bool, str]:
        values = server.ask(self.query, "query")
        if compare:
            return self.judge(values, self._stable(server))
        if tentative and self.baseline:
            with suppress(NoData):
                return self.judge(values, self._stable(server))
        within, said = self.judge(values, None)
        return within, f"{said} (no stable version runs beside it)" if self.baseline else said

    def _stable(self, server: Prometheus) -> float:
        stable = list(server.ask(str(self.baseline), "baseline").values())
        if len(stable) > 1:
            raise CheckFailed(f"the baseline gives {len(stable)} series; make it one, as with sum() or max()")
        if math.isinf(stable[0]):
            raise NoData("the baseline is infinite")
        return stable[0]

    def judge(self, values: Mapping[str, float], stable: float | None) -> tuple[bool, str]:
        """Whether every series is within every limit, and the value closest to or furthest past its limit."""
        limits = [(sign, limit, "") for sign, limit in ((1, self.max), (-1, self.min)) if limit is not None]
        for sign, ratio in ((1, self.max_ratio), (-1, self.min_ratio)):
            if ratio is not None and stable is not None:
                margin = f" {'+' if sign > 0 else '-'} {self.margin:g}" if self.margin else ""
                origin = f" ({ratio:g} times the baseline {stable:g}{margin})"
                limits.append((sign, stable * ratio + sign * self.margin, origin))
        if not limits:
            return True, f"the value is {max(values.values()):g}"
        excess, value, series, sign, limit, origin = max(
            (sign * (value - limit), value, series, sign, limit, origin)
            for series, value in values.items()
            for sign, limit, origin in limits
        )
        relation = "within" if excess <= 0 else "above" if sign > 0 else "below"
        shown = repr(value) if excess and f"{value:g}" == f"{limit:g}" else f"{value:g}"
        which = f" for {series}" if len(values) > 1 else ""
        return excess <= 0, f"{shown}{which} is {relation} the {'max' if sign > 0 else 'min'} of {limit:g}{origin}"

    @contextmanager
    def _connect(self, context: Context) -> Iterator[Prometheus]:
        with Session() as session:
            session.verify = trust(context.sources, self.ca_cert, self.verify)
            session.headers.update(self.headers)
            yield Prometheus(session, self.url, self.timeout, context.hide)


def _gets_no_requests(subject: Subject) -> bool:
    at_canaries = any(instance.canary for instance in subject.instances)
    return at_canaries and subject.target.observe(subject.version).canary_traffic == 0


def _is_new(subject: Subject) -> bool:
    """This run is deploying the version, rather than restoring it or finding it unchanged."""
    noted = subject.context.journal.noted
    return noted is not None and noted.id == subject.version.id
