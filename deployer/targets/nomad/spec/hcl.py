"""The outline of an HCL2 file: where its blocks and attributes are. Nomad alone evaluates it."""

import json
import re
import textwrap
from dataclasses import dataclass, field

MAX_NESTING = 100
_BLANK = re.compile(r"(?:\s+|(?:#|//)[^\n]*|/\*.*?\*/)*", re.DOTALL)
_COMMENT = re.compile(r"(?:#|//)[^\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"[\w-]+")
_TOKEN = re.compile(r"\w+|.")
_HEREDOC = re.compile(r"<<-?([\w-]+)[ \t]*\n")
_EXPRESSION_TEXT = re.compile(r"[^\"#/<(\[{)\]}\n]+|.", re.DOTALL)
_STRING_TEXT = re.compile(r"[^\"\\$%\n]+|\\.|\$\$\{|%%\{|[$%](?!\{)")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class HclError(ValueError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Item:
    """An attribute, which has a `value`, or a block, which has labels and a body."""

    name: str
    start: int
    end: int = 0
    value: str | None = None
    labels: list[str] = field(default_factory=list)
    body: list["Item"] = field(default_factory=list)

    def attribute(self, name: str) -> "Item | None":
        return next((item for item in self.body if item.name == name and item.value is not None), None)


def outline(text: str) -> list[Item]:
    return _Scanner(text).body(0)


def literal(expression: str) -> str | None:
    """The value of a quoted string that interpolates nothing."""
    try:
        value = json.loads(expression)
    except ValueError:
        return None
    return value if isinstance(value, str) and not re.search(r"[$%]\{", expression) else None


def tokens(expression: str) -> list[str]:
    """An expression without its comments, layout and separators."""
    return _Scanner(expression).tokens()


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def body(self, depth: int) -> list[Item]:
        items = []
        self._take(_BLANK)
        while self._peek() != ("}" if depth else ""):
            items.append(self._item(depth))
            self._take(_BLANK)
        return items

    def tokens(self) -> list[str]:
        found = []
        while self._take(_BLANK) and self._peek():
            start = self._at
            if self._peek() == '"':
                self._string(0)
                found.append(self._text[start : self._at])
            elif heredoc := self._take(_HEREDOC):
                text = self._heredoc(heredoc[1])
                found.append("<<" + (textwrap.dedent(text) if heredoc[0].startswith("<<-") else text))
            elif (token := self._take(_TOKEN)) and token[0] != ",":
                found.append(token[0])
        return found

    def _heredoc(self, marker: str) -> str:
        if not (found := self._take(re.compile(rf"((?s:.*?))^[ \t]*{marker}[ \t]*$", re.MULTILINE))):
            raise self._error(f"the heredoc {marker} is not closed")
        return found[1]

    def _item(self, depth: int) -> Item:
        start = self._at
        item = Item(self._label(), start)
        self._take(_BLANK)
        if self._peek() == "=":
            self._at += 1
            self._take(_BLANK)
            begin = self._at
            end = self._expression("", depth)
            item.value, self._at = self._text[begin:end], end
        else:
            while self._peek() != "{":
                item.labels.append(self._label())
                self._take(_BLANK)
            self._at += 1
            item.body = self.body(self._deeper(depth))
            self._at += 1
        item.end = self._at
        return item

    def _label(self) -> str:
        start = self._at
        if self._peek() == '"':
            self._string(0)
            return literal(self._text[start : self._at]) or self._text[start + 1 : self._at - 1]
        if not (word := self._take(_WORD)):
            raise self._error(f"unexpected `{self._peek()}`" if self._peek() else "a block is not closed")
        return word[0]

    def _expression(self, closer: str, depth: int) -> int:
        """Read up to `closer`, or with none to the end of the attribute. Gives the end of its last token."""
        end = self._at
        while (next_character := self._peek()) not in ((closer,) if closer else ("\n", "}", "")):
            if self._take(_COMMENT):
                continue
            if next_character in ("", ")", "]", "}"):
                raise self._error(f"expected `{closer}`" if closer else f"unexpected `{next_character}`")
            if next_character == '"':
                self._string(depth)
            elif next_character in _CLOSERS:
                self._at += 1
                self._expression(_CLOSERS[next_character], self._deeper(depth))
                self._at += 1
            elif heredoc := self._take(_HEREDOC):
                self._heredoc(heredoc[1])
            elif token := self._take(_EXPRESSION_TEXT):
                end = token.start() + len(token[0].rstrip()) if token[0].strip() else end
                continue
            end = self._at
        return end

    def _string(self, depth: int) -> None:
        self._at += 1
        while self._peek() != '"':
            if self._text.startswith(("${", "%{"), self._at):
                self._at += 2
                self._expression("}", self._deeper(depth))
                self._at += 1
            elif not self._take(_STRING_TEXT):
                raise self._error("a string is not closed")
        self._at += 1

    def _deeper(self, depth: int) -> int:
        if depth >= MAX_NESTING:
            raise self._error(f"nested deeper than the limit of {MAX_NESTING} levels")
        return depth + 1

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _error(self, message: str) -> HclError:
        return HclError(message, self._text.count("\n", 0, self._at) + 1)
