from tests.cli.in_process import deployer  # noqa: F401
