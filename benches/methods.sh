#!/usr/bin/env bash
# Runs each published method with a real model on a few real tasks, and reports them side by side.
# Usage: benches/methods.sh RESTITCH DATA_DIR RUNS_DIR
set -euo pipefail
restitch=$1 data=$(realpath "$2")
mkdir -p "$3"
cd "$3"
humaneval=$data/humaneval/HumanEval.jsonl.gz pack=$data/humanevalpack
export RESTITCH_MODEL=smollm2-360m RESTITCH_MAX_TOKENS=160 RESTITCH_TIMEOUT=3

run() { "$restitch" eval --run "$1.run" --limit 3 "${@:2}" > /dev/null; }

run resample "$humaneval" --strategy resample --programs 2
run tree "$humaneval" --from resample.run --feedbacks 1
run joint "$humaneval" --from resample.run --feedbacks 1 --joint
run paper "$humaneval" --programs 1 --feedbacks 1 --prompts paper
run second-model "$humaneval" --from resample.run --programs 1 --feedbacks 1 --feedback-model smollm2-1.7b
# A fixed sentence stands in for what a person would write.
"$restitch" export resample.run --format failures |
    sed 's/"feedback":""/"feedback":"Follow the examples in the docstring."/' > notes.jsonl
run from-file "$humaneval" --feedback-file notes.jsonl
for style in simple tests explain trace; do
    run "mbpp-$style" "$data/mbpp/sanitized-mbpp.json" --strategy chain --turns 1 --visible 1 --feedback "$style"
done
run sql "$data/spider-de/dev.json" --strategy chain --turns 1 --feedback explain --programs 3 --temperature 0.7
run translation "$pack/python.jsonl" --strategy chain --turns 1 --translate-from "$pack/cpp.jsonl"
run edit "$humaneval" --strategy edit
run values "$pack/python.jsonl" --buggy --feedback values --feedbacks 2
"$restitch" report ./*.run
