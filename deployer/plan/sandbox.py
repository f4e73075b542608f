"""Jinja's sandbox keeps a template away from Python. This one also counts what it does against a budget."""

import functools
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator
from jinja2.loaders import split_template_path
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from deployer import quoting, sops
from deployer.documents import read_text
from deployer.errors import Invalid, Problem
from deployer.fields import as_text
from deployer.plan.budget import MAX_RENDERED_CHARACTERS, current, size_of, size_of_call, size_of_operation
from deployer.plan.scope import note_name, note_value

_MACRO_OPERATIONS = 10
_SERIALISERS = ("hcl", "json", "yaml", "tojson", "quote", "b64encode", "urlencode", "pprint", "string", "xmlattr")


def shown(value: Any) -> str:
    """A value as a template prints it."""
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView | tuple | range):
        value = _count_size(list(value))
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise TypeError("this is a function, not a value; call it with ()")
    text = quoting.to_json(value) if value is None or isinstance(value, dict | list) else str(as_text(value))
    current.get().count_size(len(text))
    note_value([value, text] if isinstance(value, dict | list) else text)
    return text


def _count_size(value: Any) -> Any:
    current.get().count_size(size_of(value))
    return value


def _count_items(items: Iterable[Any]) -> Iterator[Any]:
    budget = current.get()
    for item in items:
        budget.count_operation()
        yield item


def concatenate(parts: Iterable[str]) -> str:
    budget, kept, size = current.get(), [], 0
    for part in parts:
        kept.append(part)
        if (size := size + len(part)) > MAX_RENDERED_CHARACTERS:
            break
    budget.count_size(size)
    return "".join(kept)


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = 1 if hasattr(function, "jinja_pass_arg") else 0  # Jinja passes its own context before the value

    @functools.wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        budget, subject, rest = current.get(), args[first], args[first + 1 :]
        budget.count_operation()
        if isinstance(subject, Iterator):
            subject = _count_size(list(_count_items(subject)))
        budget.count_size(size_of_call(name, subject, rest, kwargs))
        if isinstance(subject, str) or name in _SERIALISERS:
            note_value(subject)
        result = function(*args[:first], subject, *rest, **kwargs)
        return result if result is subject else _count_size(result)

    return metered


class _Metering(NodeTransformer):
    """Sends what Jinja would compile to plain Python through a filter that counts it."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _through("_count_items", node.iter)
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _through("_concatenate", nodes.List(node.nodes, lineno=node.lineno))

    def visit_List(self, node: nodes.List | nodes.Dict | nodes.Tuple) -> nodes.Node:
        self.generic_visit(node)
        return node if getattr(node, "ctx", "load") != "load" else _through("_count_size", node)

    visit_Dict = visit_Tuple = visit_List


def _through(name: str, node: nodes.Node) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Generator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Any = None) -> None:
        super().visit_Template(_Metering().visit(node).set_environment(self.environment), frame)


class _Loader(jinja2.BaseLoader):
    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = folders

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, None]:
        current.get().check_time()
        for path in (folder.joinpath(*split_template_path(template)) for folder in self._folders):
            if path.is_file():
                if sops.recognise(text := read_text(path), path):
                    hint = "Name it in the step, or give it as a --var-file, and it is decrypted"
                    raise Invalid(Problem("is encrypted with SOPS, and cannot be included", str(path), hint=hint))
                return text, str(path), None
        raise jinja2.TemplateNotFound(template)


class _Context(Context):
    def resolve_or_missing(self, key: str) -> Any:
        note_name(key)
        return super().resolve_or_missing(key)


class Sandbox(ImmutableSandboxedEnvironment):
    """Its templates compile and run only within `budget.budgeted`."""

    intercepted_binops = frozenset({"*", "**", "+", "%"})
    code_generator_class = _Generator
    context_class = _Context
    concat = staticmethod(concatenate)

    def __init__(self, marks: tuple[str, str, str, str, str, str], folders: Iterable[Path], forgiving: bool) -> None:
        super().__init__(
            *marks,
            undefined=jinja2.ChainableUndefined if forgiving else jinja2.StrictUndefined,
            keep_trailing_newline=True,
            finalize=shown,
            loader=_Loader(folders),
            cache_size=0,
            optimized=False,
        )
        del self.globals["lipsum"]
        own = {
            "hcl": quoting.to_hcl,
            "json": quoting.to_json,
            "yaml": quoting.to_json,
            "quote": lambda value: quoting.to_json(shown(value)),
            "b64encode": lambda value: quoting.to_base64(shown(value)),
        }
        self.filters = {name: _metered(name, function) for name, function in {**self.filters, **own}.items()}
        # With the context, so that Jinja never runs them while it compiles.
        self.filters["_count_items"] = jinja2.pass_context(lambda _, items: _count_items(items))
        self.filters["_count_size"] = jinja2.pass_context(lambda _, value: _count_size(value))
        self.filters["_concatenate"] = jinja2.pass_context(lambda _, parts: concatenate(map(shown, parts)))

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key comes before a method, so that `item.values` is the plan's own."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        current.get().count_size(size_of_operation(operator, left, right))
        return super().call_binop(context, operator, left, right)

    def call(__self, __context: Any, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        budget = current.get()
        budget.count_operation(_MACRO_OPERATIONS if isinstance(__obj, Macro) else 1)
        if isinstance(subject := getattr(__obj, "__self__", None), str | bytes | int):
            args = tuple(list(_count_items(arg)) if isinstance(arg, Iterator) else arg for arg in args)
            note_value(subject)
            budget.count_size(size_of_call(__obj.__name__, subject, args, kwargs))
        return _count_size(super().call(__context, __obj, *args, **kwargs))

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if wrapper := super().wrap_str_format(value):
            wrapper.__self__ = value.__self__  # type: ignore[attr-defined]  # for `call`
        return wrapper
