#!/usr/bin/env bash
# Usage: include_only.sh COMPILER PREFIX BOOST_DIR FLATBUFFERS_DIR OTHER_DIR CONSUMER
# Builds the consumer with -I alone, against the FlatBuffers and xxHash in OTHER_DIR, and has it
# exchange files with CONSUMER, which was built against FLATBUFFERS_DIR.
set -euo pipefail
compiler=$1 prefix=$2 boost=$3 flatbuffers=$4 other=$5 consumer=$6
sources=$(dirname "$0")/project

if [[ ! -d $other/flatbuffers || ! -f $other/xxhash.h || $other -ef $flatbuffers ]]; then
  echo "Skipped: $other has no second copy of FlatBuffers and xxHash."
  exit 77
fi

# Boost's folder may hold the first FlatBuffers too, so only the wanted headers are linked here.
rm -rf headers
mkdir headers
ln -s "$boost/boost" "$other/flatbuffers" "$other/xxhash.h" headers

set -x
"$compiler" -std=c++20 -DSEALIFT_NO_ZSTD -I "$prefix/include" -I headers \
  "$sources/main.cpp" "$sources/store.cpp" -o include_only
first=$("$consumer" first.slift)
second=$(./include_only second.slift first.slift)
"$consumer" first.slift second.slift
test "$first" != "$second"
