#!/usr/bin/env bash
# usage: package.sh BUILD_DIRECTORY
# Uses `cmake --install` and the unpacked .deb as a user would, away from the checkout.
set -euo pipefail
source=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath "$1")
work=$(mktemp -d)
daemon=
trap '[[ -z $daemon ]] || kill "$daemon"; rm -rf "$work"' EXIT
trap 'echo "package.sh: line $LINENO failed" >&2' ERR
cd "$work"
unset FP8D_SERVER

check_files() {
  local file
  for file in include/fp8d{,_constructors}.h share/fp8d/proto/fp8d.proto share/man/man1/{fp8,fp8d}.1 \
    share/bash-completion/completions/fp8; do
    test -s "$1/$file"
  done
  readelf -d "$2/libfp8d.so" | grep -q 'SONAME.*libfp8d\.so\.0'
  test -z "$(nm -D --defined-only "$2/libfp8d.so" | awk '$3 !~ /^(fp8d_|FP8D_)/')"
}

check_main_job() {
  "$1/bin/fp8d" --socket "$work/socket" --listen 127.0.0.1:0 >announced 2>log &
  daemon=$!
  until grep -qs 'is ready' announced; do kill -0 "$daemon" && sleep 0.05; done
  grpc=$(awk '$1 == "grpc" { print $2 }' announced)
  "$1/bin/fp8" sample in.safetensors --force --quiet
  "$1/bin/fp8" quantize in.safetensors wanted.safetensors --quiet
  for server in "unix:$work/socket" "$grpc"; do
    "$1/bin/fp8" quantize in.safetensors out.safetensors --quiet --server "$server"
    cmp wanted.safetensors out.safetensors
  done
}

check_programs_link() {
  local flags
  read -ra flags < <(PKG_CONFIG_PATH=$2/pkgconfig pkg-config --cflags --libs fp8d)
  cc "$source/examples/delayed_scaling.c" "${flags[@]}" -o by_pkg_config
  [[ $(FP8D_SERVER=$grpc LD_LIBRARY_PATH=$2 ./by_pkg_config) == *"scale 56"* ]]
  cmake -S "$source/examples" -B by_cmake "-DCMAKE_PREFIX_PATH=$1" >/dev/null
  cmake --build by_cmake >/dev/null
  [[ $(by_cmake/delayed_scaling) == *"scale 56"* ]]
}

check_prefix() {
  local libdir
  libdir=$(dirname "$(find "$1" -name libfp8d.so)")
  check_files "$1" "$libdir"
  check_main_job "$1"
  check_programs_link "$1" "$libdir"
  kill "$daemon"
  wait "$daemon"
  daemon=
  rm -r announced by_cmake
}

read -ra flags < <(PKG_CONFIG_PATH=$build pkg-config --cflags --libs fp8d)
cc "$source/examples/delayed_scaling.c" "${flags[@]}" -o by_build_tree
[[ $(./by_build_tree) == *"scale 56"* ]]
echo "the build tree: a program links by pkg-config, and runs"

cmake --install "$build" --prefix "$work/installed" >/dev/null
check_prefix "$work/installed"
echo "cmake --install: the main job runs, and a program links by pkg-config and find_package"

cpack --config "$build/CPackConfig.cmake" -B "$work/deb" >/dev/null
dpkg-deb --field deb/*.deb Depends | grep -q libgrpc
dpkg-deb --extract deb/*.deb unpacked
check_prefix "$work/unpacked/usr"
echo "$(basename deb/*.deb): likewise"
