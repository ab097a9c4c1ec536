# Shared by the scripts beside it. Sourcing it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TARGET=${CARGO_TARGET_DIR:-$PWD/target}
CHIPHERD_BIN=$TARGET/release/chipherd
MATURIN=maturin==1.17.0
TEST_PYTHON=${TEST_PYTHON:-python3}

build() {
  cargo build --release --locked
}

# make_env FOLDER PYTHON PIP_ARGS...: a virtual environment, brought up to date when its inputs change.
make_env() {
  local folder=$1 python=$2 stamp
  shift 2
  stamp=$(for arg in "$@"; do if [ -f "$arg" ]; then cat "$arg"; else echo "$arg"; fi; done | cksum)
  [ -x "$folder/bin/python" ] || "$python" -m venv "$folder"
  if ! grep -qsxF "$stamp" "$folder/installed"; then
    echo "Installing Python packages into $folder" >&2
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    echo "$stamp" >>"$folder/installed"
  fi
}
