#!/usr/bin/env bash
# Compiles and links the CUDA build. That takes no GPU and no driver, only micromamba.
#
#     scripts/build-cuda.sh --release            # writes target/cuda/release/ldede-patch
#     scripts/build-cuda.sh --wheel --release    # writes the wheel of ldede-patch-cuda, for CUDA 13, to dist
#
# The arguments go to `cargo build`, or to `maturin build`.
# CUDA_HOME is where conda-forge's toolkit is installed if it has
# no nvcc yet, and CUDA_COMPUTE_CAP is the GPU's generation: 80 for an A100, 90 for an H100.
# CUDA_RELEASE is that toolkit's version. A driver cannot load kernels from a later toolkit than its
# own, so give at most the "CUDA Version" that nvidia-smi shows on the machine with the GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target/cuda}
release=${CUDA_RELEASE:-13.0}
export CUDA_HOME=${CUDA_HOME:-$CARGO_TARGET_DIR/toolkit-$release}
export CUDA_COMPUTE_CAP=${CUDA_COMPUTE_CAP:-80}

if [ ! -x "$CUDA_HOME/bin/nvcc" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "there is no nvcc in $CUDA_HOME/bin: set CUDA_HOME, or install micromamba to fetch one" >&2
        exit 2
    fi
    micromamba create --yes --prefix "$CUDA_HOME" --channel conda-forge "cuda-version=$release" \
        cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev >&2
fi

export PATH=$CUDA_HOME/bin:$PATH
if [ "${1:-}" = --wheel ]; then
    cd python/cuda
    exec maturin build --out "$OLDPWD/dist" "${@:2}"
fi
cargo build --locked --features cuda "$@"
echo "To run it, install NVIDIA's driver and put $CUDA_HOME/lib on LD_LIBRARY_PATH." >&2
