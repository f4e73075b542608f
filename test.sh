#!/usr/bin/env bash
# Runs the tests, real servers included. Arguments go to pytest: ./test.sh --no-server runs only the fast ones.
set -euo pipefail
cd "$(dirname "$0")"
. integration/venv.sh
use_venv test
# Most tests wait for a server, so more of them run at once than there are cores. The fast ones wait for nothing.
if [[ "${1:-}" == tests* || " $* " == *" --no-server "* ]]; then workers=(auto --maxprocesses 6); else workers=("${TEST_WORKERS:-6}"); fi
exec pytest --numprocesses "${workers[@]}" --dist worksteal "$@"
