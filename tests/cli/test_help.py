import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from deployer.cli import main
from testkit.cli import shell, write_plan
from testkit.harness import clean_environment


@pytest.mark.parametrize("name", sorted(main.commands))
def test_help_has_examples_that_the_command_accepts(deployer, tmp_path, name):
    (tmp_path / "web.nomad.hcl").touch()
    examples = deployer(name, "--help").expect(0).stdout.partition("Example:\n")[2].splitlines()
    assert examples
    for example in examples:
        program, command, *arguments = shlex.split(example.partition(" > ")[0])
        assert (program, command) == ("deployer", name)
        main.commands[name].make_context(name, arguments)


def test_help_imports_no_library_but_click():
    script = """
import sys
before = set(sys.modules)
from deployer.cli import main
for name in main.commands:
    main([name, "--help"], standalone_mode=False)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert set(done.stderr.split()) == {"click", "deployer"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [("deployer ro", ["rollback"]), ("deployer watch --on", ["--once"]), ("deployer diff p -o m", ["markdown"])],
)
def test_bash_completes(tmp_path, line, offered):
    script = f"""
        eval "$(deployer completion bash)"
        COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}
        _deployer_completion deployer; echo "${{COMPREPLY[@]}}"
    """
    assert (
        subprocess.check_output(["bash", "-c", script], env=clean_environment(tmp_path), text=True).split() == offered
    )


@pytest.mark.parametrize(("name", "mark"), [("zsh", "#compdef deployer"), ("fish", "--command deployer")])
def test_other_shells_get_their_own_script(deployer, name, mark):
    assert mark in deployer("completion", name).expect(0).stdout


@pytest.mark.parametrize("option", ["--junit", "--report"])
def test_a_report_that_cannot_be_written_stops_the_run_before_it_begins(deployer, tmp_path, option):
    write_plan(shell("touch ran"))
    assert "cannot write" in deployer("run", "plan.yaml", option, "plan.yaml/a/b").expect(2).stderr
    assert not (tmp_path / "ran").exists()


def test_history_names_the_commit_of_a_ci_job(deployer):
    write_plan(shell("true"))
    deployer("run", "plan.yaml", CI_COMMIT_SHA="c0ffee" * 6).expect(0)
    assert "commit c0ffeec0ffee" in deployer("history", "plan.yaml").stdout


def test_the_next_command_keeps_the_flags_that_narrow_this_one(deployer):
    write_plan(shell("true", rollback="true"))
    deployer("run", "plan.yaml").expect(0)
    (folder,) = Path("state").iterdir()
    (folder / "lock").write_text("someone's")
    for words in (
        "rollback plan.yaml --to 1 --allow newer-change",
        "promote plan.yaml --release 1",
        "run plan.yaml --force",
    ):
        refused = deployer(*words.split(), "--output", "json").expect(3, "refused")
        assert refused.result["next"] == f"deployer {words} --lock-wait 10m"


def test_the_exit_code_stands_whatever_happens_as_python_shuts_down(tmp_path):
    script = """
import atexit, os, sys
atexit.register(os.abort)
from deployer.__main__ import program
sys.argv[1:] = ["validate", "missing.yaml"]
program()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=clean_environment(tmp_path)
    )
    assert (done.returncode, "missing.yaml" in done.stdout) == (2, True)
