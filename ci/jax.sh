#!/usr/bin/env bash
# Compares `se run` with JAX, which it installs under target/vendor. GPU platforms are simulated.
#
#   ci/jax.sh [OPTION...]    see --help. The files of programs that fail are kept in target/differential
set -euo pipefail
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
python=$target/vendor/jax/bin/python

[[ -x $python ]] || python3 -m venv "$target/vendor/jax"
# What a seed draws depends on NumPy's version.
"$python" -m pip install --quiet --disable-pip-version-check jax==0.10.2 numpy==2.4.6
cargo build -p se-cli -p se-sim-driver --lib --bins --example simulate
export JAX_PLATFORMS=cpu LD_LIBRARY_PATH=$target/debug${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$target/debug/examples/simulate" \
    "$python" ci/differential/compare.py "$target/debug/se" --keep "$target/differential" "$@"
