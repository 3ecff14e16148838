#!/usr/bin/env bash
# Records the workload of `peers.py replay`: twelve repairs of each of sixteen buggy programs, as
# SmolLM2-1.7B samples them. TASKS is the Python file of HumanEvalPack (bigcode/humanevalpack on the
# Hugging Face Hub), or any task file that has buggy programs. Further flags go to `restitch eval`.
# RESTITCH_MODEL names another model, and LIMIT another number of tasks.
# Usage: record_replay.sh RESTITCH TASKS [FLAG...] > replay.jsonl
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
export RESTITCH_MODEL=${RESTITCH_MODEL:-smollm2-1.7b}

"$1" eval "$2" --run "$work/replay.run" --limit "${LIMIT:-16}" --buggy --strategy tree --feedback tests \
    --feedbacks 1 --repairs 12 --temperature 0.8 "${@:3}" >&2
"$1" export "$work/replay.run" --format replay
