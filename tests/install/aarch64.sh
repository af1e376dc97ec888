#!/usr/bin/env bash
# usage: aarch64.sh BUILD_DIRECTORY
# Cross-builds the CPU back end, and runs conformance cases on its portable and NEON tiers under qemu.
# The level is quick, or standard if FP8D_TEST_FULL is set.
set -euo pipefail
cmake -S "$(dirname "${BASH_SOURCE[0]}")/kernels" -B "$1" -G Ninja -DFP8D_WERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_EXE_LINKER_FLAGS=-static >/dev/null
cmake --build "$1" | sed '/^\[/d'
for tier in scalar neon; do
  result=$(FP8D_ISA=$tier qemu-aarch64 "$1/bin/check_kernels") || { echo "$result" && exit 1; }
  echo "aarch64 under qemu: $result"
  [[ $result == "$tier, "* ]]
done
