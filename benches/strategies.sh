#!/usr/bin/env bash
# Compares the strategies on the HumanEvalFix Python tasks whose number mod 4 is 0. Run it again to resume.
# Usage: benches/strategies.sh RESTITCH DATA_DIR RUNS_DIR
set -euo pipefail
restitch=$1 tasks=$2/humanevalpack/python.jsonl runs=$3
mkdir -p "$runs"

run() {
    "$restitch" eval "$tasks" --ids "$(seq -s, -f 'Python/%g' 0 4 163)" --buggy --stop-at-pass --budget 600 \
        --model smollm2-1.7b --timeout 3 --run "$runs/$1.run" --strategy "$@" > /dev/null
}

# Each shape is large enough that only the budget or a pass ends a task.
run forks --conversation off
run adaptive
run resample --programs 50
run tree --feedbacks 50
run chain --turns 50
cd "$runs"
"$restitch" report forks.run adaptive.run resample.run tree.run chain.run
