#!/usr/bin/env bash
# Deploys, promotes and rolls back on a throwaway Nomad agent. Needs no root.
set -euo pipefail
cd "$(dirname "$0")"
. integration/venv.sh
use_venv demo
exec python -m integration.nomad.demo
