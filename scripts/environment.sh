# Sourced by the other scripts. `prepare [EXTRA]` makes $venv hold this checkout and its pinned dependencies.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${LULL_VENV:-$root/.venv}

# find_python MINOR: prints an interpreter of version 3.MINOR or later.
find_python() {
  local candidate
  for candidate in ${PYTHON:-} python3 python3.{14,13,12,11} python "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1*/bin/python; do
    if "$candidate" -c "import sys; sys.exit(sys.version_info < (3, $1))" 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  return 1
}

prepare() {
  local python wanted stamp=$venv/.installed-${1:-run}
  wanted=$(echo "$root" | cat - "$root/pyproject.toml" "$root/constraints.txt" | cksum)
  if [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then return; fi
  echo "Setting up $venv (once)..." >&2
  if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python 11) || { echo "Lull needs Python 3.11 or later; install it, or set PYTHON to it." >&2; exit 2; }
    "$python" -m venv --clear "$venv" >&2
  fi
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --constraint "$root/constraints.txt" --editable "$root${1:+[$1]}" </dev/null >&2
  echo "$wanted" >"$stamp"
}
