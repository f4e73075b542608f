#!/usr/bin/env bash
# Runs the tests, real servers included. Arguments go to pytest: ./test.sh tests runs only the fast ones.
set -euo pipefail
cd "$(dirname "$0")"
. integration/venv.sh
use_venv test
# Most tests wait for a server, so more of them run at once than there are cores.
exec pytest --numprocesses "${TEST_WORKERS:-6}" --dist worksteal "$@"
