"""Instant queries to a Prometheus server."""

import math
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from deployer.checks.base import CheckFailed
from deployer.errors import Refused, Transient
from deployer.web import Session


class NoData(Exception):
    """There is nothing to judge yet."""


class NoSamples(NoData):
    """The server answers, and has nothing on the new version."""


class Prometheus:
    def __init__(self, session: Session, url: str, timeout: float, hide: Callable[[str | None], None]) -> None:
        address = urlsplit(url)
        hide(str(session.headers.get("Authorization", "")).rpartition(" ")[2])
        if address.username:
            session.auth = (unquote(address.username), unquote(address.password or ""))
            hide(address.password)
        path = f"{address.path.rstrip('/')}/api/v1/query"
        self._url = address._replace(netloc=address.netloc.rpartition("@")[2], path=path).geturl()
        self._session = session
        self._timeout = timeout

    def ask(self, query: str, what: str) -> dict[str, float]:
        """The value of each series. `what` is the check's key that holds the query."""
        try:
            response = self._session.get(self._url, params={"query": query}, timeout=self._timeout)
        except Transient as error:
            raise NoData(str(error)) from error
        except Refused as error:
            raise CheckFailed(error.cause) from error
        except UnicodeError:
            raise CheckFailed("a header, user or password has a character that HTTP cannot carry") from None
        if response.status_code >= 500:
            raise NoData(f"{self._url} answered {response.status_code}")
        try:
            answer = response.json()
            if answer["status"] != "success":
                raise CheckFailed(f"Prometheus rejected the {what}: {answer['error']}")
            values = _series(answer["data"], what)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise CheckFailed(f"{self._url} answered {response.status_code}, and not with a query's numbers") from None
        gap = NoSamples if what == "query" else NoData
        if not values:
            raise gap(f"the {what} gives no series")
        if any(map(math.isnan, values.values())):
            raise gap(f"the {what} gives NaN, as a ratio does with no traffic")
        return values


def _series(data: Mapping[str, Any], what: str) -> dict[str, float]:
    if data["resultType"] == "scalar":
        return {"": float(data["result"][1])}
    if data["resultType"] != "vector":
        raise CheckFailed(f"the {what} gives a {data['resultType']}; wrap a range in rate() or avg_over_time()")
    return {
        "{" + ", ".join(f'{name}="{text}"' for name, text in row["metric"].items()) + "}": float(row["value"][1])
        for row in data["result"]
    }
