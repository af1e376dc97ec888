#!/bin/sh
# Usage: spills_can_fail.sh NVCC ARCHITECTURE ROOT
# Builds shipped kernels with a quarter of the registers they need, which spills.sh must refuse.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -std=c++17 -arch="sm_$2" -I"$3" -I"$3/include" -ptx "$3/cuda/kernels/optimizers.cu" \
  -o "$scratch/roomy.ptx"
sed 's/^\.minnctapersm .*/.maxnreg 24/; /^\.maxntid /d' "$scratch/roomy.ptx" >"$scratch/tight.ptx"
"$1" -arch="sm_$2" -Xptxas=-v -cubin "$scratch/tight.ptx" -o "$scratch/cubin" 2>"$scratch/report"
if sh "$(dirname "$0")/spills.sh" "$scratch/report" >"$scratch/verdict"; then
  echo "spills.sh accepted a spill" >&2
  exit 1
fi
grep 'run_adam.* spills:' "$scratch/verdict"
