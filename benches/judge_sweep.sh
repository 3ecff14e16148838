#!/usr/bin/env bash
# Judges every published solution and buggy program, and lists those with a surprising verdict.
# Usage: benches/judge_sweep.sh RESTITCH DATA_DIR
set -euo pipefail
restitch=$1 data=$2

# sweep TASKS SURPRISE FLAG...: the verdicts whose `passed` is SURPRISE.
sweep() {
    echo "== $1 $3"
    "$restitch" score "$data/$1" "${@:3}" --json | { grep "\"passed\":$2" || true; } | cut -c1-300
}

for tasks in humaneval/HumanEval.jsonl.gz mbpp/mbpp.jsonl mbpp/sanitized-mbpp.json \
    humanevalplus/HumanEvalPlus-OriginFmt.jsonl.gz mbppplus/MbppPlus-OriginFmt.jsonl.gz \
    apps spider-de/dev.json; do
    sweep "$tasks" false --reference
done
for language in python js cpp go rust java; do
    sweep "humanevalpack/$language.jsonl" false --reference
    sweep "humanevalpack/$language.jsonl" true --buggy --timeout 3
done

echo "== CodeLlama-34b's programs on which the two forms of HumanEval+ disagree"
verdicts() {
    "$restitch" score "$data/humanevalplus/$1.jsonl.gz" "$data/codellama-34b-samples/humaneval.jsonl" \
        --json | cut -d, -f1,2
}
diff <(verdicts HumanEvalPlus) <(verdicts HumanEvalPlus-OriginFmt) || true
