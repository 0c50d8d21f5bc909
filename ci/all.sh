#!/usr/bin/env bash
# All that CI checks: the linters, the tests against the vendors' libraries, a short stress, and the
# test matrix.
#
# Needs Rust, micromamba and 8 GB of disk.
# As root on Debian or Ubuntu, it installs whatever else is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
# The matrix builds each crate in many configurations, once each. These would take tens of gigabytes.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false

has() { command -v "$1" >/dev/null; }
fail() {
    echo "error: $*" >&2
    exit 1
}

has cargo || fail "cargo is not on PATH: install Rust"
has micromamba || fail "micromamba is not on PATH, and ci/vendor.sh installs the GPU libraries with it"
cargo fmt --version >/dev/null || rustup component add rustfmt
cargo clippy --version >/dev/null || rustup component add clippy

packages=()
has cc && has c++ || packages+=(g++)
has git || packages+=(git)
python3 -c 'import ensurepip, pip' 2>/dev/null || packages+=(python3-pip python3-venv)
if ((${#packages[@]})); then
    has apt-get && ((EUID == 0)) || fail "install these packages first: ${packages[*]}"
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "${packages[@]}"
fi

linters=$(realpath -m "${CARGO_TARGET_DIR:-target}/python-linters")
python3 -m venv "$linters"
"$linters/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0 numpy jax==0.10.2
PATH=$linters/bin:$PATH cargo xtask lint
PATH=$linters/bin:$PATH cargo xtask consumer numpy
cargo xtask test --vendor
cargo xtask stress --short
cargo xtask test
