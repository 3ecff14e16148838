#!/usr/bin/env bash
# Runs `eval` with a tight KV cache, shows what it holds each minute, interrupts it, and lists what it left.
# Usage: benches/soak.sh RESTITCH TASKS [MINUTES]
set -euo pipefail
# In a process namespace of its own, whatever is there besides this script came from the run.
[ $$ = 1 ] || exec unshare --map-root-user --pid --fork --kill-child --mount-proc "$0" "$@"
restitch=$1 tasks=$2 minutes=${3:-20}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir "$work/tmp"

processes() { set -- /proc/[0-9]*; echo $(($# - 2)); }
files() { find "$work/tmp" -mindepth 1 | wc -l; }

TMPDIR=$work/tmp "$restitch" eval "$tasks" --run "$work/run" --model smollm2-135m --kv-memory 48MiB \
    --programs 6 --feedbacks 2 --max-tokens 128 --timeout 2 > /dev/null 2> "$work/log" &
run=$!
for minute in $(seq "$minutes"); do
    sleep 60
    [ -e "/proc/$run" ] || { cat "$work/log"; exit 1; }
    memory=$(awk '/^VmRSS/ { print int($2 / 1024) }' "/proc/$run/status")
    descriptors=$(find "/proc/$run/fd" -mindepth 1 | wc -l)
    echo "minute $minute: $memory MiB, $descriptors descriptors, $(processes) processes, $(files) files"
done
kill -TERM "$run"
wait "$run" || echo "exit $?"
echo "left: $(processes) processes, $(files) files"
"$restitch" report "$work/run"
