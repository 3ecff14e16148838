#!/usr/bin/env bash
# One shard of an `eval` for each task of a Slurm job array. A task that is requeued resumes.
#
#   sbatch --array=1-8 --gpus=1 examples/eval.sbatch runs HumanEval.jsonl.gz --model codellama-13b-instruct
#   restitch report runs/*.run
#
#SBATCH --job-name=restitch
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

runs=$1
shift
mkdir -p "$runs"
# Set SHARDS when submitting only some of the array again.
shard=$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}
exec restitch eval "$@" --shard "$shard" --run "$runs/shard-$SLURM_ARRAY_TASK_ID.run"
