# shellcheck shell=bash
# What the scripts share. Progress goes to standard error, so a program's output stays clean.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${FP8D_BUILD_DIR:-$root/build}

say() { echo "fp8d: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

# Prints the comment at the top of the calling script, and exits with the given status.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  exit "$1"
}

# install_packages GROUP...: installs what is missing of those groups in packages.txt.
install_packages() {
  local group package wanted=() missing=() as_root=()
  for group; do
    mapfile -t -O "${#wanted[@]}" wanted < <(sed -n "s/^$group: //p" "$root/scripts/packages.txt" | xargs -n1)
  done
  if ! command -v apt-get >/dev/null; then
    [[ -f $build/build.ninja ]] || say "without apt, install the like of these yourself: ${wanted[*]}"
    return
  fi
  local installed
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
  for package in "${wanted[@]}"; do
    grep -qxF "$package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  quietly "${apt[@]}" update || say "going on with the package lists at hand"
  quietly "${apt[@]}" install --no-install-recommends "${missing[@]}"
}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

# configure DIRECTORY [CMAKE_OPTION...]: runs CMake unless it last ran there with these options.
configure() {
  local directory=$1 options
  shift
  read -ra options <<<"${FP8D_CMAKE_ARGS-}"
  options+=("$@")
  [[ -f $directory/build.ninja && $(cat "$directory/options" 2>/dev/null) == "${options[*]}" ]] && return
  # A directory that is configured already keeps its generator.
  local generator=(-G Ninja)
  [[ ! -f $directory/CMakeCache.txt ]] || generator=()
  cmake -S "$root" -B "$directory" "${generator[@]}" "${options[@]}" | sed -n 's/^-- CUDA/fp8d: CUDA/p' >&2
  echo "${options[*]}" >"$directory/options"
}

# setting_of DIRECTORY NAME: prints a variable of CMake's cache, or nothing.
setting_of() { [[ ! -f $1/CMakeCache.txt ]] || sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"; }

# compile DIRECTORY [TARGET...]: scripts that run side by side take turns here.
compile() {
  local command=(flock "$1" cmake --build "$1" --parallel "$(nproc)" ${2:+--target} "${@:2}")
  if [[ -t 2 ]]; then
    "${command[@]}" >&2
  else
    quietly "${command[@]}"
  fi
}

# cache_for KIND LIST: prints the folder in which to keep what the file LIST names.
cache_for() { echo "${XDG_CACHE_HOME:-$HOME/.cache}/fp8d/$1-$(sha256sum <"$2" | cut -c1-12)"; }

# python_for REQUIREMENTS: prints the interpreter of a cached environment that has them.
# A line "# python=VERSION" among them chooses the Python, where micromamba is there to fetch it.
python_for() {
  local venv version
  venv=$(cache_for venv "$1")
  if [[ ! -f $venv/complete ]]; then
    say "installing $(sed '/^#/d' "$1" | xargs) into $venv"
    version=$(sed -n 's/^# python=//p' "$1")
    if [[ -n $version ]] && command -v micromamba >/dev/null; then
      rm -rf "$venv"
      quietly micromamba create -y -p "$venv" --override-channels -c conda-forge "python=$version" pip
    else
      [[ -z $version ]] || say "without micromamba, the system's Python stands in for $version"
      python3 -m venv --clear "$venv" >&2
    fi || return
    quietly "$venv/bin/python" -m pip install --no-compile -r "$1" || return
    touch "$venv/complete"
  fi
  echo "$venv/bin/python"
}
