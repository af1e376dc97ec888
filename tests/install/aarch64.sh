#!/usr/bin/env bash
# usage: aarch64.sh BUILD_DIRECTORY
# Cross-builds the portable tier, and runs the quick conformance cases on it under qemu.
set -euo pipefail
cmake -S "$(dirname "${BASH_SOURCE[0]}")/kernels" -B "$1" -G Ninja -DFP8D_WERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_EXE_LINKER_FLAGS=-static >/dev/null
cmake --build "$1" | sed '/^\[/d'
echo -n "aarch64 under qemu: "
qemu-aarch64 "$1/bin/check_kernels"
