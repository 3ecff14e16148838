#!/usr/bin/env bash
# Records the workload of `peers.py forks`: what `fix` reads and forks for the first tuning bug of each
# package. It holds those packages' code as ids, so it is not kept in this repository.
# Needs the Python packages in bugs/requirements.txt.
# Usage: record_forks.sh RESTITCH WORK > forks.jsonl
set -euo pipefail
restitch=$(realpath "$1")
work=$(realpath -m "$2")
maker=$(dirname "$0")/bugs/make_bug.py
bugs=$(dirname "$0")/bugs/tune.jsonl
first_ids='import json, sys; print(*{it["package"]: it["id"] for it in map(json.loads, reversed(list(sys.stdin)))}.values())'

for id in $(python3 -c "$first_ids" < "$bugs"); do
    line=$(python3 "$maker" "$bugs" "$work" "$id")
    flags=(-C . --model smollm3-3b --conversation off --budget 400 --time-limit 60 --run "$work/forks.run")
    (eval "${line%% && *}" && eval "set -- ${line#* && }" && "$restitch" fix "${flags[@]}" -- "$@") >&2 || true
done
"$restitch" export "$work/forks.run" --format replay | grep '"forks":\[{'
