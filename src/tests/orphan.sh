#!/usr/bin/env bash
# Usage: orphan.sh HARNESS
# Kills the harness, leaving it no chance to clean up, and passes if its hung worker ends too.
set -u

exec 9< <(exec bash -c 'echo $$; exec "$0" --workers 1 --fault hang-at-exit' "$1" 2>&1)
read -r -u 9 harness
read -r -u 9 started
read -r -u 9 _ # Whether there is a GPU.
read -r -u 9 checked
if [[ $checked != *identical* ]]; then
  echo "FAILED: the worker did not do its job: $started $checked"
  exit 1
fi
kill -KILL "$harness"

# The worker shares the harness's output, which therefore ends when both have gone.
waiting_since=$SECONDS
while read -r -t 20 -u 9 _; do :; done
if ((SECONDS - waiting_since >= 19)); then
  echo "FAILED: still running: $started"
  worker=${started##*pid }
  kill -KILL "${worker%)}"
  exit 1
fi
