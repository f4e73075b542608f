"""Hiding what a template makes of a secret, by rendering it again with stand-ins and comparing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from deployer.documents import leaves, parse_yaml, untagged_scalar
from deployer.errors import Invalid
from deployer.fields import as_text
from deployer.plan.budget import TooCostly
from deployer.plan.scope import Scope, Trace, tracing
from deployer.report.masking import SHORTEST_MASKED
from deployer.stand_ins import hide_in_text, hide_in_values, other_shape, same_shape, with_stand_ins

# Takes the values, and whether a missing part of one is forgiven.
Render = Callable[[Mapping[str, Any], bool], str]


@dataclass(frozen=True)
class _Attempt:
    text: str  # or the error's
    trace: Trace
    error: Invalid | None = None


def render_traced(render: Render, source: str, scope: Scope, *, is_yaml: bool = False) -> str:
    if not scope.secrets:
        return render(scope.values, False)
    real = _attempt(render, scope.values, scope.forgiving)
    used = {name: scope.secrets[name] for name in real.trace.names & scope.secrets.keys()}
    scope.used.update(used)
    if not isinstance(real.error, TooCostly) and scope.masker.is_secret(list(used.values())):
        _compare(render, real, source, scope, used, is_yaml)
    if real.error:
        raise real.error
    return real.text


def _attempt(render: Render, values: Mapping[str, Any], forgiving: bool) -> _Attempt:
    with tracing() as trace:
        try:
            return _Attempt(render(values, forgiving), trace)
        except Invalid as error:
            return _Attempt("\n".join(problem.message for problem in error.problems), trace, error)


def _compare(render: Render, real: _Attempt, source: str, scope: Scope, used: Mapping[str, Any], is_yaml: bool) -> None:
    masker = scope.masker
    variables = {str(as_text(leaf)) for _, leaf in leaves(dict(scope.variables))}

    def is_public(text: str) -> bool:
        return text in variables or (len(text) >= SHORTEST_MASKED and text in source)

    changed = [{name: with_stand_ins(v, masker, how) for name, v in used.items()} for how in (same_shape, other_shape)]
    attempts = [_attempt(render, {**scope.values, **values}, real.error is None) for values in changed]
    # If no stand-in gets as far as the secret did, all that the template itself does not say is secret.
    others = [other for other in attempts if bool(other.error) == bool(real.error)] or [_Attempt(source, Trace())]
    # The steps on the way come first: a platform undoes the last quoting, and may print what was before it.
    for other in others:
        aligned, theirs = len(other.trace.texts) == len(real.trace.texts), set(other.trace.texts)
        partners = other.trace.texts if aligned else [""] * len(real.trace.texts)
        for text, partner in dict.fromkeys(zip(real.trace.texts, partners, strict=True)):
            if text not in theirs and len(text.strip()) >= SHORTEST_MASKED and not is_public(text):
                hide_in_text(masker, text, partner, is_public)
    for other in others:
        hide_in_text(masker, real.text, other.text, is_public, masker.hide_short)
    if is_yaml and not real.error and others[0] is attempts[0]:
        with suppress(Invalid):  # YAML has its own way with a secret that is not quoted, such as cutting it at ` #`
            ours, theirs_parsed = _parsed(real.text), _parsed(others[0].text)
            if len(list(leaves(ours))) == len(list(leaves(theirs_parsed))):
                hide_in_values(masker, ours, theirs_parsed)


def _parsed(text: str) -> list[Any]:
    return [found.value for found in parse_yaml(text, "", untagged_scalar, with_lines=False, repeated_keys=True)]
