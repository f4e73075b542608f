"""A page of the manual as a script: the files that it says to save, its commands, and the output that it shows.

- A paragraph that ends with "`NAME`:" gives the file name of the block after it. "end of `NAME`:" appends to the file.
- A `sh` block holds commands, one to a line.
- A `console` block holds commands after `$ `, each with all of its stdout. A line of `...` stands for any lines.
"""

import re
from dataclasses import dataclass

_NAME = r"(?P<append>end of )?`(?P<name>[\w./-]+)`:\n\n"
_BLOCK = re.compile(rf"(?:{_NAME})?^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S)
# What differs from one run to the next.
_MASKS = {
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ|\b\d\d:\d\d:\d\d\b": "TIME",
    r" in (\d+(\.\d+)?[dhms] ?)+$": "",  # a command that took under a second shows no time
    r"\b[\w.-]+@[\w.-]+": "USER",
    r"-[b-df-hj-np-tv-z2-9]{6,10}-[b-df-hj-np-tv-z2-9]{5}\b": "-POD",
    r"\b[0-9a-f]{8}\b": "ID",
    r"crashed \d+ times: .+": "crashed",  # the rest is what the instance was doing at that moment
}


@dataclass(frozen=True)
class File:
    name: str
    text: str
    append: bool


@dataclass(frozen=True)
class Command:
    line: str
    shown: str | None  # None in a `sh` block


def read(page):
    """The page's files and commands, in order. A block that is neither is a mistake, since nothing would test it."""
    for block in _BLOCK.finditer(page):
        if block["language"] == "sh":
            yield from (Command(line, None) for line in block["text"].splitlines())
        elif block["language"] == "console":
            before, *commands = re.split(r"(?m)^\$ ", block["text"])
            assert not before, f"output with no command: {before}"
            yield from (Command(*command.split("\n", 1)) for command in commands)
        else:
            assert block["name"], f"a block with no file name: {block['text']}"
            yield File(block["name"], block["text"], bool(block["append"]))


def matches(shown, output):
    pattern = "".join(r"(?:.*\n)*" if line.strip() == "..." else re.escape(f"{line}\n") for line in _masked(shown))
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _masked(output))))


def _masked(text):
    for line in text.strip("\n").splitlines():
        masked = line.rstrip()
        for pattern, mask in _MASKS.items():
            masked = re.sub(pattern, mask, masked)
        yield masked
