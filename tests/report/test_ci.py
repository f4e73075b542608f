"""GitHub, GitLab, JUnit, Markdown and the report folder, from real runs."""

import base64
import io
import json
import re
import xml.etree.ElementTree as ET
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from deployer.errors import Evidence
from deployer.report import markdown
from deployer.report.events import Reporter
from deployer.report.folder import ReportFolder
from deployer.report.folding import GithubGroups
from deployer.report.junit import JunitFile
from deployer.report.result import Outcome, Result, StepResult
from deployer.report.timeline import Timeline
from testkit.cli import shell, write_plan

SECRET = "p<a>ss&w0rd-123"
AWKWARD = (
    "</pre><script>x()</script><img src=x> ]]> \x00\x0c\uffff\x1b]0;title\x07 [[ATTACHMENT|file]]\n"
    "```\n``````\n# heading [link](x) @everyone | cell `\n"
    "::set-output name=a::b\n  ::endgroup::\n##[error]no\noutcome=deployed\n"
    f"\x1b[0Ksection_end:1:x\r\x1b[0K\n{SECRET} {base64.b64encode(SECRET.encode()).decode()}"
)


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.names = set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *(f"@{name}" for name, _ in attributes)}


def markdown_tags(text):
    return Tags(MarkdownIt().enable("table").render(text)).names


@pytest.fixture
def github(tmp_path):
    files = {"GITHUB_OUTPUT": str(tmp_path / "outputs"), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    return {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path.parent), **files}


@pytest.fixture
def failing(deployer):
    Path("awkward").write_text(AWKWARD)
    steps = [shell("true", "migrate"), shell("cat awkward; false", "<b>web</b>, 100%"), shell("true", "later")]
    write_plan(*steps, secrets={"key": {"env": "KEY"}}, vars={"tag": ""})
    return lambda *words, **env: deployer("run", "plan.yaml", *words, KEY=SECRET, **env).expect(1)


def test_github_gets_groups_an_annotation_a_summary_and_outputs(failing, github, tmp_path):
    Path("outputs").write_text("earlier=kept\n")
    run = failing("--var", "tag=x\noutcome=deployed", **github)
    commands = [line for line in run.text.splitlines() if line.lstrip().startswith("::")]
    groups = [f"::group::{name}" for name in ("preflight", "migrate", "<b>web</b>, 100%25")]
    groups.append(groups[-1] + ": undo")
    assert commands[:8] == [line for group in groups for line in (group, "::endgroup::")]
    line = Path("plan.yaml").read_text().splitlines().index('   "name": "<b>web</b>, 100%",')
    place = f"file={tmp_path.name}/plan.yaml,line={line}"
    assert commands[8].startswith(f"::error {place},title=<b>web</b>%2C 100%25%3A failed::")
    assert all(command.startswith("::warning ") for command in commands[9:]) and "##[" not in run.text
    outputs = [line.split("=", 1) for line in Path("outputs").read_text().splitlines()]
    assert len(outputs) == len(dict(outputs))
    assert {"earlier": "kept", "outcome": "failed", "exit-code": "1", "release": "1"}.items() <= dict(outputs).items()
    assert Path("summary").read_text().startswith("### `shop` release 1: failed")


def test_a_mistake_is_annotated_at_its_line_and_json_stays_json(deployer, github, tmp_path):
    Path("plan.yaml").write_text("name: shop\nsteps:\n  - command: { run: ['true'] }\n    chekcs: []\n")
    run = deployer("validate", "plan.yaml", "-o", "json", **github).expect(2, "invalid")
    assert run.stderr.startswith(f"::error file={tmp_path.name}/plan.yaml,line=4,title=invalid plan::unknown key")


def test_a_summary_that_cannot_be_written_does_not_change_the_outcome(deployer, github, tmp_path):
    write_plan(shell("true"))
    run = deployer("run", "plan.yaml", **{**github, "GITHUB_STEP_SUMMARY": str(tmp_path)}).expect(0)
    assert "::warning::cannot write $GITHUB_STEP_SUMMARY" in run.stderr


def test_steps_that_run_at_once_share_a_group():
    stream = io.StringIO()
    reporter = Reporter([GithubGroups(stream)])
    for step in "abc":
        reporter.emit("phase", step, "", phase="apply")
    reporter.emit("step", "a", "", outcome="deployed")
    reporter.finish(Result("run", Outcome.INTERRUPTED, 143))
    assert stream.getvalue().splitlines() == [
        "::group::a",
        "::endgroup::",
        "::group::steps in parallel",
        "::endgroup::",
    ]


def test_gitlab_gets_matching_sections_and_no_other_escapes(failing):
    text = failing(GITLAB_CI="true").text
    mark = r"\x1b\[0Ksection_(start|end):\d+:([\w.-]+)(?:\[collapsed=true\])?\r\x1b\[0K"
    marks = re.findall(mark, text)
    assert len(marks) == 8
    assert marks == [(end, name) for name in dict.fromkeys(name for _, name in marks) for end in ("start", "end")]
    assert not set("\x1b\r") & set(re.sub(mark, "", text))


def test_every_file_is_private_masked_and_inert(failing, github):
    Path("junit.xml").touch(0o644)
    run = failing("--junit", "junit.xml", "--report", "out/report", "-o", "markdown", **github)
    files = [Path("junit.xml"), *Path("out/report").iterdir()]
    assert len(files) == 7 and {file.stat().st_mode & 0o777 for file in files} == {0o600}
    texts = {file.name: file.read_text() for file in [*files, Path("summary")]} | {"stdout": run.stdout}
    for name, text in texts.items():
        assert "w0rd" not in text and "dzByZC" not in text and not set("\x00\x1b\x07") & set(text), name
        assert name == "diff.txt" or "*** ***" in text, name
    assert json.loads(texts["result.json"]) == json.loads(texts["events.jsonl"].splitlines()[-1])
    assert "+ run sh -c" in texts["diff.txt"]
    assert not {"script", "img", "link", "@src", "@href"} & Tags(texts["report.html"]).names
    assert "&lt;b&gt;web" in texts["report.html"] and "<b>web" not in texts["report.html"]
    ours = {"h3", "h4", "p", "pre", "code", "@class", "table", "thead", "tbody", "tr", "th", "td"}
    assert markdown_tags(texts["stdout"]) == ours
    assert "[[ATTACHMENT" not in texts["junit.xml"]
    suite = ET.fromstring(texts["junit.xml"]).find("testsuite")
    assert [[child.tag for child in case][:1] for case in suite] == [["system-out"], ["failure"], ["skipped"]]
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["3", "1", "0", "1"]


@pytest.mark.parametrize(
    ("words", "code"),
    [("run", 0), ("rollback", 0), ("diff", 0), ("diff --exit-code", 1), ("run --var x=1", 2), ("destroy", 3)],
)
def test_junit_fails_exactly_when_the_command_does(deployer, words, code):
    write_plan({"command": {"run": ["true"], "rollback": ["true"], "destroy": ["true"]}})
    deployer("run", "plan.yaml").expect(0)
    deployer(*words.split(), "plan.yaml", "--junit", "junit.xml", "--report", "report").expect(code)
    root = ET.parse("junit.xml").getroot()
    assert int(root.get("failures")) + int(root.get("errors")) == bool(code)
    assert f"with exit code {code}" in Path("report/report.html").read_text()


def test_a_killed_run_leaves_its_events_and_no_earlier_success(deployer):
    write_plan(shell("true"))
    deployer("run", "plan.yaml", "--junit", "junit.xml", "--report", "report").expect(0)
    Reporter([JunitFile(Path("junit.xml")), ReportFolder(Path("report"))]).emit("note", "web", "last words")
    assert ET.parse("junit.xml").getroot().get("errors") == "1"
    assert {file.name: "last words" in file.read_text() for file in Path("report").iterdir()} == {
        "events.jsonl": True,
        "logs.txt": True,
    }


def test_markdown_of_a_large_fleet_fits_a_comment_and_leads_with_the_failure():
    steps = [StepResult(f"a|`{n}", Outcome.UNCHANGED, live="`x\\|<i>", diff=["+ line" * 9000]) for n in range(300)]
    steps.append(StepResult("last", Outcome.FAILED, "crashed", "why", evidence=[Evidence("log", "x" * 99999 + "end")]))
    text = markdown.to_markdown(Result("run", Outcome.FAILED, 1, "shop", next="deployer diff", steps=steps).as_fields())
    assert len(text) < 65536 and text.endswith("Next: `deployer diff`")
    assert "| `last` | failed |" in text and "xend\n```" in text and "More was left out" in text
    assert "i" not in markdown_tags(text)


def test_the_timeline_follows_phases_and_instances():
    def seen(**states):
        fields = {"canary": False, "current": True, "detail": ""}
        return {"instances": [{"id": key, "label": key, "state": state, **fields} for key, state in states.items()]}

    timeline = Timeline()
    story = [
        ("phase", "later", {"phase": "preflight"}),
        ("phase", "web", {"phase": "apply"}),
        ("progress", "web", seen(old="healthy", new="starting")),
        ("progress", "web", seen(old="healthy", new="sick")),
        ("phase", "web", {"phase": "rollback"}),
        ("progress", "web", seen(old="healthy")),
        ("result", None, {}),
    ]
    for second, (kind, step, fields) in enumerate(story):
        timeline.add({"event": kind, "time": f"2030-01-01T00:00:0{second}.000Z", "step": step, "message": "", **fields})
    lanes = [lane for step in timeline.steps.values() for lane in (step.phases, *step.instances.values())]
    assert {lane.label: [(span.kind, span.start, span.end) for span in lane.spans] for lane in lanes} == {
        "later": [("preflight", 0, 1)],
        "web": [("apply", 1, 2), ("wait", 2, 4), ("rollback", 4, 6)],
        "old": [("healthy", 2, 6)],
        "new": [("starting", 2, 3), ("sick", 3, 5)],
    }
