import pytest

from testkit.harness import Project


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "project")
    made.path.mkdir()
    yield made
    for run in made.started:
        run.process.kill()
        run.process.wait()
