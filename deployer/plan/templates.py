"""Jinja, sandboxed: for the plan's own strings and for files that end in .j2."""

import re
import traceback
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from deployer import quoting
from deployer.errors import Invalid, Problem
from deployer.fields import as_text
from deployer.plan.suggest import closest
from deployer.plan.unset import Unset

MAX_RENDERED_CHARACTERS = 64 * 1024 * 1024
_DECLARE = "Declare it under `vars` or `secrets`"
_UNDEFINED = re.compile(r"'(\w+)' is undefined")
_WHOLE_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_MARKS = {
    "curly": ("{%", "%}", "{{", "}}", "{#", "#}"),
    "square": ("[%", "%]", "[[", "]]", "[#", "#]"),
    "plan": ("{%", "%}", "{{", "}}", "\0#", "#\0"),  # no comments: `${#list}` is shell
}


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            size = left.bit_length() * right * 1000
        else:
            sizes = [len(side) for side in (left, right) if isinstance(side, str | list | tuple)]
            size = sizes[0] * max(s for s in (left, right, 0) if isinstance(s, int)) if sizes else 0
        if size > MAX_RENDERED_CHARACTERS:
            raise OverflowError(f"the result of `{operator}` is too large")
        return super().call_binop(context, operator, left, right)


def _shown(value: Any) -> Any:
    return quoting.to_json(value) if value is None or isinstance(value, dict | list) else as_text(value)


@cache
def _environment(style: str, folders: tuple[Path, ...] = ()) -> jinja2.Environment:
    environment = _Sandbox(
        *_MARKS[style],
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        finalize=_shown,
        loader=jinja2.FileSystemLoader(folders, encoding="utf-8-sig"),
        cache_size=0,
    )
    environment.filters.update(
        hcl=quoting.to_hcl,
        json=quoting.to_json,
        yaml=quoting.to_json,
        quote=lambda value: quoting.to_json(str(_shown(value))),
        b64encode=lambda value: quoting.to_base64(str(_shown(value))),
    )
    return environment


@lru_cache(maxsize=512)
def _compiled(environment: jinja2.Environment, source: str, file: str) -> jinja2.Template:
    code = environment.compile(source, filename=file)
    return environment.template_class.from_code(environment, code, environment.make_globals(None))


def render_file(source: str, path: Path, base: Path, style: str, values: Mapping[str, Any]) -> str:
    environment = _environment(style, (path.parent.absolute(), base))
    return _render(environment, source, str(path), values)


def render_string(source: str, values: Mapping[str, Any], keep_type: bool) -> Any:
    """With `keep_type`, a string that is one expression gives that expression's list, number or boolean."""
    if "{{" not in source and "{%" not in source:
        return source
    text = _render(_environment("plan"), source, "<plan>", values)
    if keep_type and (whole := _WHOLE_EXPRESSION.fullmatch(source)):
        value = _environment("plan").compile_expression(whole[1].strip("-+ \n") or "''")(**values)
        if isinstance(value, bool | int | float | list | dict) and str(_shown(value)) == text:
            return value
    return text


def _render(environment: jinja2.Environment, source: str, file: str, values: Mapping[str, Any]) -> str:
    """Each undefined name is noted and given a stand-in, so that one pass reports them all."""
    problems: list[Problem] = []
    known = dict(values)
    while True:
        try:
            text = _bounded(_compiled(environment, source, file), known)
        except Exception as error:  # a template can raise anything that Python can
            name = _UNDEFINED.fullmatch(str(error)) if isinstance(error, jinja2.UndefinedError) else None
            if name or not problems:  # other errors that follow may be a stand-in's doing
                problems.append(_problem(error, environment, file, name[1] if name else None, values))
            if name and name[1] not in known:
                known[name[1]] = Unset(name[1])
                continue
        if problems:
            raise Invalid(*problems)
        return text


def _bounded(template: jinja2.Template, values: Mapping[str, Any]) -> str:
    parts, size = [], 0
    for part in template.generate(values):
        parts.append(part)
        if (size := size + len(part)) > MAX_RENDERED_CHARACTERS:
            raise OverflowError(f"the output is larger than the limit of {MAX_RENDERED_CHARACTERS >> 20} MiB")
    return "".join(parts)


def _problem(
    error: Exception, environment: jinja2.Environment, file: str, name: str | None, values: Mapping[str, Any]
) -> Problem:
    if isinstance(error, jinja2.TemplateSyntaxError):
        start, end = environment.block_start_string, environment.block_end_string
        hint = f"Text that only looks like a template goes between {start} raw {end} and {start} endraw {end}"
        return Problem(f"template error: {error.message}".rstrip("."), error.filename or file, error.lineno, hint)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.endswith(".py")]
    place = (frames[-1].filename, frames[-1].lineno) if frames else (file, None)
    if name:
        match = closest(name, values)
        return Problem(f"`{name}` is not defined", *place, f"Did you mean `{match}`?" if match else _DECLARE)
    if isinstance(error, jinja2.TemplateNotFound):
        return Problem(f"cannot include {error.name}", *place, "It must be below this file's or the plan's folder")
    return Problem(f"template error: {error or type(error).__name__}", *place)
