#!/usr/bin/env bash
# Installs this copy of deployer, with the tested version of each dependency, into a virtual environment of its own.
#   ./install.sh FOLDER      then run FOLDER/bin/deployer
# PYTHON names the interpreter, which must be 3.11 or later.
set -euo pipefail
folder=${1:?give the folder to install into}
source=$(dirname "$0")
python=${PYTHON:-python3}

# These would send the packages elsewhere, or mix in another project's versions. The choice of index stays.
unset PYTHONPATH PYTHONHOME PIP_TARGET PIP_PREFIX PIP_ROOT PIP_USER PIP_CONSTRAINT PIP_REQUIREMENT PIP_PYTHON
"$python" -I -c 'import sys; sys.version_info >= (3, 11) or sys.exit("deployer needs Python 3.11 or later: set PYTHON")'
"$python" -I -m venv -- "$folder"
install=("$folder/bin/python" -I -m pip install --quiet --disable-pip-version-check)
"${install[@]}" --require-hashes --only-binary :all: --requirement "$source/requirements/run.txt"

# A build writes beside its source, and would pick up what an earlier one left there.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R "$source"/{deployer,README.md,pyproject.toml,setup.cfg} "$copy"
chmod -R u+w "$copy"
"${install[@]}" --no-index --no-deps --no-build-isolation "$copy"
