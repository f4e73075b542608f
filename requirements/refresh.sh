#!/usr/bin/env bash
# Writes the pins again from setup.cfg, with uv (pip install uv). A version moves only if it must, or if you ask:
#   requirements/refresh.sh --upgrade-package urllib3
#   requirements/refresh.sh --upgrade
set -euo pipefail
cd "$(dirname "$0")/.."
compile=(uv pip compile --quiet --no-config --universal --python-version 3.11 --only-binary :all:)
compile+=(--custom-compile-command requirements/refresh.sh setup.cfg "$@")
"${compile[@]}" requirements/build.in --generate-hashes --output-file requirements/run.txt
"${compile[@]}" --all-extras --constraint requirements/run.txt --no-annotate --output-file requirements/test.txt
