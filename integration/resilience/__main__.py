"""Every kill point and every run through a faulty API, then the counts. Run again, it repeats what has not passed.

python -m integration.resilience LEDGER_FILE [PYTEST_ARGUMENTS]
"""

import os
import subprocess
import sys
from pathlib import Path

from integration.resilience import ledger
from testkit.harness import ROOT

if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
    raise SystemExit(__doc__)
os.environ[ledger.VARIABLE] = str(Path(sys.argv[1]).absolute())
files = [f"integration/resilience/test_{name}.py" for name in ("kills", "canary_kills", "faulty_api", "restarts")]
code = subprocess.call([sys.executable, "-m", "pytest", "-q", "--timeout=0", *files, *sys.argv[2:]], cwd=ROOT)
print(ledger.summary())
sys.exit(code)
