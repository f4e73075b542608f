from pathlib import Path

# Each platform keeps its fixtures in integration/<platform>/fixtures.py.
pytest_plugins = [
    f"integration.{file.parent.name}.fixtures"
    for file in sorted(Path(__file__).parent.glob("integration/*/fixtures.py"))
]
