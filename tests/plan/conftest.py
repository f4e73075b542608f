import os
import textwrap

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file, by default the plan, into an empty working directory with a state directory of its own."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("DEPLOYER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(tmp_path / "state"))

    def written(text, name="plan.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return (tmp_path / name).relative_to(tmp_path)

    return written
