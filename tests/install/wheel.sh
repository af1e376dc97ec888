#!/usr/bin/env bash
# usage: wheel.sh WHEEL
# Installs and uses the wheel in a root that has only Python 3.10 and the glibc 2.28 of Enterprise
# Linux 8. It needs micromamba.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
wheel=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "wheel.sh: line $LINENO failed" >&2' ERR
cd "$work"

create() { micromamba create --quiet --yes --override-channels -c conda-forge "$@" >/dev/null; }
create --prefix "$work/tools" bubblewrap sysroot_linux-64=2.28
create --prefix "$work/python" python=3.10 pip libstdcxx
python/bin/python -m pip install --quiet --root-user-action ignore --only-binary :all: "$wheel"

python/bin/python -m pip install --quiet --root-user-action ignore --target auditwheel auditwheel
PYTHONPATH=auditwheel python/bin/python -m auditwheel show "$wheel" | tr '\n' ' ' |
  grep -E 'consistent with the following platform +tag: +"manylinux_2_(1.|2[0-8])_x86_64"' >/dev/null
echo "auditwheel agrees with the wheel's tag"

mkdir run
cp "$here/use_wheel.py" run
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=fp8d \
  -addext subjectAltName=IP:127.0.0.1 -keyout run/daemon.key -out run/daemon.pem 2>/dev/null
bare=(tools/bin/bwrap --clearenv --setenv PATH "$work/python/bin" --die-with-parent
  --ro-bind tools/x86_64-conda-linux-gnu/sysroot/lib64 /lib64 --ro-bind /proc /proc --dev-bind /dev /dev
  --tmpfs /tmp --ro-bind python "$work/python" --bind run /run --chdir /run)
if "${bare[@]}" python -c ''; then
  "${bare[@]}" fp8d --version
  # NumPy and ml_dtypes want a libstdc++, and take Python's.
  "${bare[@]}" --setenv LD_LIBRARY_PATH "$work/python/lib" python use_wheel.py
  echo "$(basename "$wheel") works in a bare root"
else
  echo "skipped: the bare root, since bubblewrap cannot make one here"
fi

# PyTorch and others put their own versions of what the wheel carries before it.
mapfile -t others < <(ldconfig -p | awk '/lib(grpc|ssl|stdc\+\+|jansson|protobuf-c)\.so\.[0-9]+ .*x86-64/ { print $NF }')
((${#others[@]} > 0))
(cd run && PATH=$work/python/bin LD_PRELOAD="${others[*]}" python use_wheel.py)
echo "and beside ${#others[@]} of the system's own libraries"
