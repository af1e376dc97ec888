#!/bin/sh
# Usage: spills.sh REPORT...
# Fails if a report of `ptxas -v` shows a function that keeps anything in local memory, whether
# spilled registers or an array, or if the reports show no function at all.
exec awk '
  /Compiling entry function/ { architecture = $NF }
  /Function properties for/ { name = $NF }
  /bytes spill stores/ {
    functions++
    if ($1 + $5 + $9 > 0) {
      spilled++
      print name " on " architecture " spills:" $0
    }
  }
  END {
    print functions + 0 " functions, " spilled + 0 " with local memory"
    exit !functions || spilled
  }' "$@"
