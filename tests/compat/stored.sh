#!/usr/bin/env bash
# usage: stored.sh BUILD_DIRECTORY
# Opens the files that each format version wrote, and finds the values that they held then. These
# files are never regenerated: a new version adds a folder.
set -euo pipefail
PATH=$(realpath "$1")/bin:$PATH
stored=$(cd "$(dirname "${BASH_SOURCE[0]}")/stored" && pwd)
work=$(mktemp -d)
daemon=
trap '[[ -z $daemon ]] || kill "$daemon"; rm -rf "$work"' EXIT
trap 'echo "stored.sh: line $LINENO failed" >&2' ERR
unset FP8D_SERVER

same_values() { fp8 compare "$1" "$2" --json | grep -q '"identical": true'; }

check_state() {
  for name in v h; do
    fp8 tensor get $name "got/$name.wanted.npy" --dtype f32
    same_values $name.wanted.npy "got/$name.wanted.npy"
  done
  [[ $(fp8 tensor list v --json) == *'"heuristic": "performance"'* ]]
  [[ $(fp8 recipe show r --json) == *'"scale": [1.0, 10576.4150390625]'* ]]
}

for version in "$stored"/*; do
  cp -r "$version" "$work"
  cd "$work/${version##*/}"
  mkdir got
  chmod go-w state-dir
  for file in block.safetensors mx.safetensors row.npy; do
    [[ ${version##*/} == 1 ]] || break # version 2 changed only saved state
    wanted=${file/./.wanted.}
    fp8 dequantize $file "got/$wanted" --quiet
    same_values "$wanted" "got/$wanted"
  done

  fp8d --socket socket --listen 127.0.0.1:0 --state-dir state-dir --device cpu >announced 2>log &
  daemon=$!
  until grep -qs 'is ready' announced; do kill -0 "$daemon" && sleep 0.05; done
  # The snapshot is that of gRPC's anonymous tenant, since a local tenant is a user's number.
  FP8D_SERVER=$(awk '$1 == "grpc" { print $2 }' announced) check_state
  fp8 load state.safetensors --server unix:socket
  FP8D_SERVER=unix:socket check_state
  kill "$daemon"
  wait "$daemon"
  daemon=
done
