#!/usr/bin/env bash
set -euo pipefail

# Hopper is left out on purpose, to show a gap. `gpu-arch declare "$targets"` gives the recipe's line.
targets="-gencode arch=compute_70,code=sm_70
         -gencode arch=compute_80,code=sm_80
         -gencode arch=compute_100,code=sm_100
         -gencode arch=compute_100,code=compute_100"

mkdir -p "$PREFIX/lib"
nvcc -shared -Xcompiler -fPIC -Wno-deprecated-gpu-targets $targets saxpy.cu -o "$PREFIX/lib/libsaxpy.so"
