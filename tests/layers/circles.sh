#!/usr/bin/env bash
# usage: circles.sh SOURCE_DIRECTORY BUILD_DIRECTORY
# Fails if the product's files include or call each other in a circle, and names them.
set -euo pipefail
export LC_ALL=C
folders=(core cpu cuda engine proto files conformance models server client)

# Pairs of a header and one that it includes.
includes() {
  cd "$1"
  grep -rHo --include='*.h' --include='*.cuh' '^#include "[^"]*"' "${folders[@]}" |
    sed 's/:#include "/ /; s/"$//'
}

# Pairs of an object file and one that it calls. A table of function pointers calls nothing.
calls() {
  cd "$1"
  local objects
  mapfile -t objects < <(find "${folders[@]}" -name '*.c.o')
  awk 'NR == FNR { sub(/:.*/, "", $1); if ($2 == "T") home[$3] = seen[$3]++ ? "" : $1; next }
       / file format / { caller = $1; sub(/:$/, "", caller) }
       $2 ~ /PLT32|64_GOTPCRELX|CALL26|JUMP26/ { sub(/[-+].*/, "", $3); if (home[$3]) print caller, home[$3] }' \
    <(nm --print-file-name --extern-only --defined-only "${objects[@]}") \
    <(objdump --reloc "${objects[@]}")
}

pairs=$( (includes "$1") && (calls "$2"))
grep -q '^engine/.*\.o core/.*\.o$' <<<"$pairs" || { echo "no calls were found" >&2 && exit 1; }
sort -u <<<"$pairs" | tsort >/dev/null
