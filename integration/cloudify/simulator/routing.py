"""A request as the routes see it, the table of routes, and the rules that they share."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from integration.cloudify.simulator.state import ApiError, Tenant, public
from integration.simulation.serving import Routes

route = Routes()


@dataclass
class Request:
    manager: Any
    method: str
    path: str  # without /api/v3.1
    query: dict  # each name with all its values
    headers: Any = field(repr=False)
    body: bytes = field(repr=False)
    tenant: Tenant = None
    user: str = ""

    @property
    def release(self):
        return self.manager.release

    def argument(self, name, default=None):
        return self.query.get(name, [default])[-1]

    def flag(self, name):
        return str(self.argument(name)).lower() == "true"

    def json(self, *required):
        if self.headers.get("Content-Type") != "application/json":
            raise ApiError(415, "unsupported_content_type_error", "Content type must be application/json")
        body = json.loads(self.body)
        for name in required:
            if name not in body:
                raise ApiError(400, "bad_parameters_error", f"Missing {name} in json request body")
        return body


def check_id(value):
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,256}", value):
        raise ApiError(400, "bad_parameters_error", f"The `{value}` argument contains illegal characters")


def listing(request, rows, fields, default_size=None):
    """`fields` are those that can filter and sort."""
    rows = [public(row) for row in rows]
    filters = {name: values for name, values in request.query.items() if not name.startswith("_")}
    sort = request.argument("_sort", "").replace("@", "")
    if unknown := {*filters, *filter(None, [sort.lstrip("-")])} - set(fields):
        raise ApiError(400, "bad_parameters_error", f"Filter keys {sorted(unknown)} do not exist")
    rows = [row for row in rows if all(str(row.get(name)) in values for name, values in filters.items())]
    if sort:
        rows.sort(key=lambda row: row[sort.lstrip("-")], reverse=sort.startswith("-"))
    offset, size = int(request.argument("_offset", 0)), _page_size(request, len(rows), default_size)
    everything = request.release < (4, 3) and not {"_size", "_offset"} & set(request.query)
    items = rows if everything else rows[offset : offset + min(size, request.manager.largest_page or size)]
    if include := request.argument("_include"):
        items = [{name: item.get(name) for name in include.split(",")} for item in items]
    return 200, {"items": items, "metadata": {"pagination": {"total": len(rows), "size": size, "offset": offset}}}


def _page_size(request, total, default_size):
    asked = request.argument("_size")
    if asked and int(asked) > 1000 and request.release < (4, 6) and not default_size:
        raise ApiError(400, "illegal_action_error", f"Invalid pagination size: {asked}. Max allowed: 1000")
    if asked or default_size:
        return int(asked or default_size)
    if request.release >= (4, 3):
        return total if request.flag("_get_all_results") else request.manager.default_page_size
    if total > 1000:
        message = f"Response size ({total}) bigger than max allowed (1000), please use pagination."
        raise ApiError(400, "illegal_action_error", message)
    return 0
