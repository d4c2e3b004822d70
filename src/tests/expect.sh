#!/usr/bin/env bash
# Usage: expect.sh STATUS PATTERN... -- COMMAND...
# Passes if the command exits with STATUS, prints a line that matches each extended regular
# expression, and leaves behind none of the processes that it calls "(pid N)".
set -u

expected=$1
shift
patterns=()
while [[ $1 != -- ]]; do
  patterns+=("$1")
  shift
done
shift

fail() {
  echo "FAILED: $*"
  exit 1
}

output=$("$@" 2>&1)
status=$?
echo "$output"

[[ $status == "$expected" ]] || fail "expected status $expected, found $status"
for pattern in "${patterns[@]}"; do
  grep -Eq -- "$pattern" <<<"$output" || fail "no line matches: $pattern"
done
for pid in $(sed -n 's/.*(pid \([0-9]*\)).*/\1/p' <<<"$output"); do
  ! kill -0 "$pid" 2>/dev/null || fail "process $pid was left behind"
done
