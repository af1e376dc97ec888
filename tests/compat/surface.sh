#!/usr/bin/env bash
# usage: surface.sh BUILD_DIRECTORY [RELEASED_FILE...]
# Prints what programs may rely on, a fact a line: exported symbols, prototypes, struct layouts,
# constants, the wire schema, commands and flags. With files of such lines, it instead fails on each
# of their lines that no longer holds.
set -euo pipefail
export LC_ALL=C
source=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

symbols() { nm -D --defined-only "$build/lib/libfp8d.so" | awk '$2 != "A" { print "symbol", $3 }'; }

# The compiler's own view of the header: pahole reads its debug information.
header() {
  echo '#include <fp8d.h>' >"$work/header.c"
  gcc -g -fno-eliminate-unused-debug-types -aux-info "$work/prototypes" -I"$source/include" \
    -c "$work/header.c" -o "$work/header.o"
  sed -n 's/^.*\*\/ extern \(.*fp8d_[a-z0-9_]* (.*\);$/function \1/p' "$work/prototypes"
  gcc -dM -E -I"$source/include" "$work/header.c" | grep -E '^#define FP8D_(MAX|TILE|ALL)' | cut -c2-
  readelf --debug-dump=info "$work/header.o" |
    awk '/DW_TAG/ { enumerator = /enumerator/ } enumerator && /DW_AT_name/ { name = $NF }
         enumerator && /DW_AT_const_value/ { print "constant", name, $NF }'
  # A struct that starts with its size may grow, so only the others' sizes are facts.
  pahole --prefix_filter=fp8d_ "$work/header.o" |
    awk '/^struct/ { name = $2; grows = 0 } / size; .*\/\* +0 / { grows = 1 }
         /; +\/\* +[0-9]+ +[0-9]+ \*\// { $1 = $1; print "field", name, $0 }
         /\/\* size:/ && !grows { print "struct", name, $3 + 0, "bytes" }'
}

wire() {
  protoc -I"$source/proto" --descriptor_set_out="$work/schema" fp8d.proto
  protoc --decode=google.protobuf.FileDescriptorSet google/protobuf/descriptor.proto <"$work/schema" |
    awk '/\{$/ { kind[++depth] = $1; name[depth] = facts[depth] = ""; next }
         $1 == "name:" { name[depth] = $2; next }
         $1 == "package:" { print "wire package", $2 }
         $1 != "}" { facts[depth] = facts[depth] " " $1 $2; next }
         kind[depth] ~ /^(field|value|method)$/ { print "wire", name[depth - 1], name[depth] facts[depth] }
         { depth-- }' | tr -d '"'
}

options_of() {
  "$build/bin/$1" "${@:2}" --help | sed -n "s/^  *\(--[a-z0-9-]*\).*/option $* \1/p"
}

commands() {
  local words
  options_of fp8d
  "$build/bin/fp8" --help | sed -n 's/^  \([a-z][a-z ]*[a-z]\)  .*/\1/p' | while read -ra words; do
    options_of fp8 "${words[@]}"
  done
}

{ symbols && header && wire && commands; } | sort -u >"$work/now"
if (($# == 1)); then
  cat "$work/now"
  exit
fi
sort -u "${@:2}" | comm -23 - "$work/now" | sed 's/^/no longer holds: /' | tee "$work/broken"
[[ ! -s $work/broken ]] && ! grep '^symbol' "$work/now" | grep -v '^symbol fp8d_'
