"""Rendering the plan's own strings, and files that end in .j2."""

import json
import re
import traceback
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2

from deployer.documents import map_leaves
from deployer.errors import Invalid, Problem
from deployer.messages import did_you_mean
from deployer.plan.budget import LimitExceeded, TooCostly, budgeted
from deployer.plan.sandbox import Sandbox, concatenate
from deployer.plan.scope import Scope
from deployer.plan.tracing import Render, render_traced
from deployer.unset import Unset, unset_names

_DECLARE = "Declare it under `vars` or `secrets`"
_UNDEFINED = re.compile(r"'(\w+)' is undefined")
_MOST_UNDEFINED = 100
_WHOLE_EXPRESSION = re.compile(r"\{\{[-+]?((?:(?!\{\{|\}\}).)+?)-?\}\}", re.DOTALL)
_MARKS = {
    "curly": ("{%", "%}", "{{", "}}", "{#", "#}"),
    "square": ("[%", "%]", "[[", "]]", "[#", "#]"),
    "plan": ("{%", "%}", "{{", "}}", "\0#", "#\0"),  # no comments: `${#list}` is shell
}


@cache
def _environment(style: str, folders: tuple[Path, ...] = (), forgiving: bool = False) -> jinja2.Environment:
    return Sandbox(_MARKS[style], folders, forgiving)


@lru_cache(maxsize=512)
def _compiled(environment: jinja2.Environment, source: str, file: str) -> jinja2.Template:
    code = environment.compile(source, filename=file)
    return environment.template_class.from_code(environment, code, environment.make_globals(None))


def render_file(source: str, path: Path, base: Path, style: str, scope: Scope) -> str:
    def render(values: Mapping[str, Any], forgiving: bool) -> str:
        return _render(_environment(style, (path.parent.absolute(), base), forgiving), source, str(path), values)

    return render_traced(render, source, scope, is_yaml=True)


def render_string(source: str, scope: Scope, keep_type: bool) -> Any:
    """With `keep_type`, a string that is one expression gives that expression's list, number or boolean."""

    def render(values: Mapping[str, Any], forgiving: bool = False) -> str:
        return _render(_environment("plan", (), forgiving), source, "<plan>", values)

    values = scope.values
    # What depends on a stand-in is one too, even if a filter or an `if` would hide that.
    unset = [name for name in _names_in(source) if isinstance(values.get(name), Unset)]
    try:
        text = render_traced(render, source, scope)
    except Invalid as error:
        if not unset or error.problems[0].message.endswith("is not defined"):
            raise
        text = ""
    unset = unset or _unset_parts_used(source, scope, render, text)
    if hidden := [name for name in unset if name not in unset_names(text)]:
        return text + "".join(map(Unset, hidden))
    if keep_type and (whole := _WHOLE_EXPRESSION.fullmatch(source)):
        test = f"{{{{ ({whole[1]}) is string }}}}"
        is_text = _render(_environment("plan", (), scope.forgiving), test, "<plan>", values) == "true"
        return text if is_text else _as_data(text)
    return text


def _unset_parts_used(source: str, scope: Scope, render: Render, text: str) -> list[str]:
    """A list or mapping may have stand-ins in some places. They count only if the text changes with them."""
    partial = {name: scope.secrets[name] for name in _names_in(source) if unset_names(scope.secrets.get(name))}
    if not partial:
        return []
    changed = map_leaves(partial, lambda _, leaf: f"x{leaf}x" if unset_names(leaf) else leaf)
    return unset_names(partial) if render({**scope.values, **changed}, True) != text else []


def _as_data(text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if value is None else value


@lru_cache(maxsize=512)
def _names_in(source: str) -> list[str]:
    try:
        found = _environment("plan").parse(source).find_all(jinja2.nodes.Name)
        return list(dict.fromkeys(name.name for name in found))
    except (jinja2.TemplateSyntaxError, RecursionError, ValueError):
        return []  # rendering reports it


def _render(environment: jinja2.Environment, source: str, file: str, values: Mapping[str, Any]) -> str:
    """Each undefined name is noted and given a stand-in, so that one run reports them all."""
    problems: list[Problem] = []
    known = dict(values)
    with budgeted():
        while len(problems) < _MOST_UNDEFINED:
            try:
                text = concatenate(_compiled(environment, source, file).generate(known))
                text.encode()  # an escape in a template can make half a character
            except Invalid as error:  # from an included file
                problems += error.problems
            except Exception as error:  # a template can raise anything that Python can
                found = _UNDEFINED.fullmatch(str(error)) if isinstance(error, jinja2.UndefinedError) else None
                name = found[1] if found and found[1] not in known else None
                if name or not problems:  # other errors that follow may be a stand-in's doing
                    problems.append(_problem(error, environment, file, name, values))
                if isinstance(error, LimitExceeded):
                    raise TooCostly(*problems) from None
                if name:
                    known[name] = Unset(name)
                    continue
            break
    if problems:
        raise Invalid(*problems)
    return text


def _problem(
    error: Exception, environment: jinja2.Environment, file: str, name: str | None, values: Mapping[str, Any]
) -> Problem:
    if isinstance(error, jinja2.TemplateSyntaxError):
        start, end = environment.block_start_string, environment.block_end_string
        hint = f"Text that only looks like a template goes between {start} raw {end} and {start} endraw {end}"
        unknown = re.match(r"No filter named '(\w+)'", error.message or "")
        if unknown:
            hint = did_you_mean(unknown[1], environment.filters) or hint
        return Problem(f"template error: {error.message}".rstrip("."), error.filename or file, error.lineno, hint)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.endswith(".py")]
    place = (frames[-1].filename, frames[-1].lineno) if frames else (file, None)
    if name:
        return Problem(f"`{name}` is not defined", *place, did_you_mean(name, values) or _DECLARE)
    if isinstance(error, jinja2.TemplateNotFound):
        return Problem(f"cannot include {error.name}", *place, "It must be below this file's or the plan's folder")
    if isinstance(error, RecursionError):
        return Problem("template error: it nests, calls or includes itself past the limit on depth", *place)
    return Problem(f"template error: {str(error) or type(error).__name__}", *place)
