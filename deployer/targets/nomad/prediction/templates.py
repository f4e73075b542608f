"""The Nomad Variables without which a job's tasks cannot start."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from deployer.targets.nomad.model.job import Job, count_of, groups, tasks_of

_STRING = r'"(?:[^"\\]|\\.)*"|`[^`]*`' + r"|'(?:[^'\\]|\\.)*'"  # or a character
_TOKEN = re.compile(rf"{_STRING}|[()|]|[^\s()|\"`]+")
_OPENERS = ("if", "with", "range", "define", "block")
_PATH = re.compile(r"[\w~/-]{1,128}", re.ASCII)


@dataclass(frozen=True)
class Need:
    group: str
    task: str
    path: str


def needs_of(job: Job, starting: Collection[str]) -> list[Need]:
    """Those of the groups that get new allocations. A poststop task holds nothing up until it is stopped."""
    found = []
    for name, task in _tasks(job):
        known = {
            "NOMAD_JOB_ID": job["ID"],
            "NOMAD_JOB_NAME": job.get("Name") or job["ID"],
            "NOMAD_NAMESPACE": job["Namespace"],
            "NOMAD_GROUP_NAME": name,
            "NOMAD_TASK_NAME": task["Name"],
        }
        for template in task.get("Templates") or [] if name in starting else ():
            found += [Need(name, task["Name"], path) for path in paths_read(template, known)]
    return list(dict.fromkeys(found))


def may_write_them(job: Job, missing: Collection[Need]) -> bool:
    """Whether any task of the job runs while these are missing."""
    waiting = {(need.group, need.task) for need in missing}
    first_held: dict[str, int] = {}
    for name, task in _tasks(job):
        if (name, task["Name"]) in waiting:
            first_held[name] = min(_stage(task), first_held.get(name, _stage(task)))
    return any(
        (name, task["Name"]) not in waiting and _stage(task) <= first_held.get(name, _stage(task))
        for name, task in _tasks(job)
    )


def _tasks(job: Job) -> Iterator[tuple[str, Job]]:
    for name, group in groups(job).items():
        yield from ((name, task) for task in tasks_of(group) if count_of(group) and _hook(task) != "poststop")


def _hook(task: Job) -> str:
    return (task.get("Lifecycle") or {}).get("Hook") or ""


def _stage(task: Job) -> int:
    return {"prestart": 0, "poststart": 2}.get(_hook(task), 1)


def paths_read(template: Job, environment: Mapping[str, str]) -> Iterator[str]:
    """The paths that it gives to `nomadVar` outside every condition and loop, as far as they can be worked out."""
    left, right = re.escape(template.get("LeftDelim") or "{{"), re.escape(template.get("RightDelim") or "}}")
    actions = rf"{left}(?:-\s)?\s*(?:/\*.*?\*/\s*|((?:{_STRING}|[^\"'`])*?))(?:\s-)?{right}"
    depth = 0
    for action in re.findall(actions, template.get("EmbeddedTmpl") or "", re.DOTALL):
        words = _TOKEN.findall(action)
        if depth == 0 and "nomadVar" in words and {"and", "or"}.isdisjoint(words):
            path = _value(iter(words[words.index("nomadVar") + 1 :]), environment)
            if path and _PATH.fullmatch(path):
                yield path.strip("/")
        depth += (words[0] in _OPENERS) - (words[0] == "end") if words else 0


def _value(words: Iterator[str], environment: Mapping[str, str]) -> str | None:
    """Of the next argument: a string, or a call of `env`, `print` or `printf` on strings. Else None."""
    return _argument(next(words, ""), words, environment)


def _argument(word: str, words: Iterator[str], environment: Mapping[str, str]) -> str | None:
    if word.startswith(('"', "`")):
        return word[1:-1]
    if word != "(":
        return None
    function, arguments = next(words, ""), []
    while (word := next(words, "")) != ")":
        if (argument := _argument(word, words, environment)) is None:
            return None
        arguments.append(argument)
    if function == "env" and len(arguments) == 1:
        return environment.get(arguments[0])
    if function == "printf" and arguments and len(parts := re.split("%[sv]", arguments[0])) == len(arguments):
        return "".join(part + value for part, value in zip(parts, [*arguments[1:], ""], strict=True))
    return "".join(arguments) if function == "print" else None
