#!/usr/bin/env bash
# usage: manual.sh FP8D
# Prints fp8d(1) from the daemon's own help, so that the two cannot differ.
set -euo pipefail
cat <<END
.TH FP8D 1 "" "$("$1" --version)" "User Commands"
.SH NAME
fp8d \\- serve FP8 quantization, scale updates and norms
.SH DESCRIPTION
.nf
$("$1" --help | sed 's/\\/\\e/g; s/-/\\-/g; s/^/\\\&/')
.fi
.SH SEE ALSO
.BR fp8 (1)
END
