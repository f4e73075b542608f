# Sourced from the project's root: `use_venv EXTRAS` makes .venv, installs the project under its pins, and puts it on PATH.
use_venv() {
  if [ ! -x .venv/bin/pip ]; then
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11} ""; do
      [ -n "$python" ] || { echo "deployer needs Python 3.11 or later" >&2; exit 2; }
      "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv .venv
  fi
  local stamp=".venv/installed-$1"
  if ! cat setup.cfg requirements/test.txt | cmp -s - "$stamp"; then
    echo "Installing deployer into .venv"
    .venv/bin/pip install --quiet --disable-pip-version-check --constraint requirements/test.txt --editable ".[$1]"
    cat setup.cfg requirements/test.txt >"$stamp"
  fi
  export PATH="$PWD/.venv/bin:$PATH"
}
