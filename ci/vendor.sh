#!/usr/bin/env bash
# Tests the GPU back ends against the vendors' real libraries, which needs no GPU.
#
#   ci/vendor.sh               install what is missing under target/vendor, and run the tests
#   ci/vendor.sh COMMAND...    install likewise, and run COMMAND where it finds those libraries
#
# Needs python3 with pip, micromamba and a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
vendor=$(realpath -m "${CARGO_TARGET_DIR:-target}/vendor")

# install NAME INSTALLER PACKAGE...: does nothing if these very packages were installed to the end.
install() {
    local folder=$vendor/$1 installer=$2
    shift 2
    [[ -f $folder/.installed && $(<"$folder/.installed") == "$*" ]] && return
    echo "Installing $* in $folder" >&2
    rm -rf "$folder"
    mkdir -p "$vendor"
    "$installer" "$folder" "$@"
    echo "$*" >"$folder/.installed"
}
from_pypi() { python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$@"; }
from_conda() { micromamba create --quiet --yes --channel conda-forge --prefix "$@"; }

install toolkit from_pypi nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-nvcc==13.0.88 nvidia-cuda-runtime==13.0.96
install driver-13 from_conda cuda-compat=13.2.0
install driver-12 from_conda cuda-compat=12.9.1
install hip from_conda hip-runtime-amd=6.3.3
# The math libraries take over a gigabyte, so these are only their declarations and link stubs.
install math from_conda --no-deps libcublas-dev=13.3.0.5 libcufft-dev=12.2.0.37 libcudnn-dev=9.20.0.48
install math-python from_pypi nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85 \
    rocm-bindings-{core,hip,libraries}==10.0.0.0.1.2

export CUDA_HOME=$vendor/toolkit/nvidia/cu13 CONDA_PREFIX=$vendor/driver-13 ROCM_PATH=$vendor/hip
export SE_VENDOR=$vendor
if (($#)); then
    exec "$@"
fi

# The tests are of a machine with no device, also where there is one.
export CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1
tests=(cargo test -p se-cuda -p se-rocm --features blas,fft,rng,dnn --test vendor)
"${tests[@]}" -- --ignored
CONDA_PREFIX=$vendor/driver-12 "${tests[@]}" -- --ignored every_symbol
cargo test -p se-compiler --lib -- --ignored

# hip-sys's build script wants ROCm's headers. Giving its output in the configuration skips it.
links=target.$(rustc --print host-tuple).amdhip64
cargo test -p se-rocm --features hip-sys --test vendor \
    --config "$links.rustc-link-lib=['amdhip64']" \
    --config "$links.rustc-link-search=['$ROCM_PATH/lib']" \
    --config "target.'cfg(unix)'.runner=['env', 'LD_LIBRARY_PATH=$ROCM_PATH/lib']" \
    -- --ignored every_symbol linked
