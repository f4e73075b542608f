"""A start or a result as the body of a Slack incoming webhook, which Mattermost and Rocket.Chat take too."""

from html import escape
from typing import Any

from deployer.report.events import Event
from deployer.report.summary import headline

_LONGEST_DETAILS = 2500


def message(event: Event) -> dict[str, Any]:
    origin = [f"commit {event['commit'][:12]}" if event["commit"] else None, f"by {event['by']}", event["link"]]
    footer = ", ".join(filter(None, origin))
    if event["event"] == "start":
        return {"text": _text(f"{event['plan']}: {event['command']} started, {footer}")}
    lines = [_text(f"{headline(event)}, {footer}")]
    details = [event["cause"], f"next: {event['next']}" if event["next"] else None]
    for step in event["steps"]:
        details.append(f"{step['name']}: {step['outcome']}" + (f", live: {step['live']}" if step["live"] else ""))
        details += [f"  not undone: {item}" for item in step["not_undone"]]
    # In a code block, a workload's "@channel" or "*" is only text.
    block = "\n".join(filter(None, details))[:_LONGEST_DETAILS].replace("`", "'")
    return {"text": "\n".join([*lines, f"```\n{_text(block)}\n```"] if block else lines)}


def _text(text: str) -> str:
    return escape(text, quote=False)
