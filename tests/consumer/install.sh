#!/usr/bin/env bash
# Usage: install.sh CMAKE BUILD_DIR PREFIX
# Installs the package and moves it, so that a path fixed at install time would break its users.
set -euo pipefail
cmake=$1 build=$2 prefix=$3

rm -rf "$prefix" "$prefix.staged"
"$cmake" --install "$build" --prefix "$prefix.staged" >/dev/null
mv "$prefix.staged" "$prefix"

set -x
test "$(ls "$prefix/include")" = sealift
test -z "$(find "$prefix/include" -type l)"
test -f "$prefix/include/sealift/format/manifest.fbs"
if grep -q '^SEALIFT_BUILD_CLI:BOOL=ON' "$build/CMakeCache.txt"; then
  "$prefix/bin/sealift" verify "$(dirname "$0")/../stored/data-none.slift"
fi
