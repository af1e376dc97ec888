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

# Pairs of an object file and one that defines a symbol which it uses.
calls() {
  cd "$1"
  find "${folders[@]}" -name '*.c.o' -print0 | xargs -0 nm --print-file-name --extern-only |
    awk '{ sub(/:.*/, "", $1) }
      $(NF - 1) == "U" { users[$NF] = users[$NF] " " $1; next }
      { homes[$NF] = homes[$NF] " " $1 }
      END {
        for (symbol in users) {
          if (split(homes[symbol], home) != 1) continue
          for (i = split(users[symbol], user); i > 0; i--) print user[i], home[1]
        }
      }'
}

pairs=$( (includes "$1") && (calls "$2"))
grep -q '^engine/.*\.o core/.*\.o$' <<<"$pairs" || { echo "no calls were found" >&2 && exit 1; }
sort -u <<<"$pairs" | tsort >/dev/null
