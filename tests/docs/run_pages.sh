#!/usr/bin/env bash
# usage: run_pages.sh BUILD_DIRECTORY PAGE...
# Runs each page's "sh test" blocks in one shell, builds and runs its "c test" blocks, and checks
# that its links to files lead somewhere.
set -euo pipefail
source=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PATH=$build/bin:$PATH
unset FP8D_SERVER
blocks=0

fail() {
  cat output 2>/dev/null || true
  echo "$page: $*"
  exit 1
}

for page in "${@:2}"; do
  cd "$(mktemp -d "$work/XXXXXX")"
  export XDG_RUNTIME_DIR=$PWD FP8D_SOCKET_DIR=$PWD
  awk '/^```/ { file = $0 == "```sh test" ? "page.sh" : $0 == "```c test" ? "block" NR ".c" : ""; next }
       file { print > file }' "$page"
  blocks=$((blocks + $(grep -cE '^```(sh|c) test$' "$page" || true)))
  # shellcheck disable=SC2016 # for the inner shell, which stops what a failed page left running
  [[ ! -f page.sh ]] || bash -exo pipefail -c 'trap "jobs -p | xargs -r kill 2>&- || true" EXIT; . ./page.sh' \
    >output 2>&1 || fail "a command failed"
  for program in block*.c; do
    [[ -f $program ]] || continue
    cc -Wall -Werror "$program" "-I$source/include" "-L$build/lib" "-Wl,-rpath,$build/lib" -lfp8d -lm ||
      fail "$program does not build"
    ./a.out >output 2>&1 || fail "$program failed"
  done
  rm -f output
  # shellcheck disable=SC2016 # the backquotes are a fence
  while read -r link; do
    [[ -e $(dirname "$page")/$link ]] || fail "the link to $link is broken"
  done < <(sed '/^```/,/^```/d' "$page" | grep -oP '\]\(\K(?![a-z]+:|#)[^)#]+' || true)
done
((blocks > 0)) || fail "no page has a block to run"
echo "$blocks blocks ran"
