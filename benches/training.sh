#!/usr/bin/env bash
# The studies of docs/training.md and docs/ranker.md. Run a stage again to resume it.
# Usage: benches/training.sh RESTITCH SHARED_DIR WORK_DIR STAGE [ARGUMENT...]
#
#   bugs                      has the model plant bugs in the tuning packages, and adds their real bugs
#   edit [FLAG...]            trains an adapter, and compares it on the planted bugs of other functions
#   swaps                     plants one-token bugs, and makes tasks of the one-line real bugs
#   search NAME [FLAG...]     runs `fix`'s search on a quarter of those planted bugs, and on those real ones
#   rl METHOD                 trains by grpo or rl-plus on HumanEvalFix; rl_chart.py draws the two
#   sat METHOD LEVEL          trains on the SAT curriculum, from that level
#   levels NAME [FLAG...]     samples SAT tasks of rising difficulty
#   ranker ENCODER [FLAG...]  trains on Python's standard library, and marks on the packages of the real bugs
#
# RATE sets the learning rate of `rl` and `sat`, and MINUTES the time of `ranker`.
# Each stage uses one thread, so that two can run side by side on two cores.
set -euo pipefail
restitch=$(realpath "$1") shared=$(realpath "$2") benches=$(realpath "$(dirname "$0")")
mkdir -p "$3"
cd "$3"
export RESTITCH_MODEL=${RESTITCH_MODEL:-smollm2-135m} RESTITCH_THREADS=1 RESTITCH_JOBS=1 RAYON_NUM_THREADS=1

real_tasks() {
    python3 "$benches/real_bugs.py" tasks "$restitch" "$benches/bugs/$1.jsonl" "$PWD/$1"
}

# Takes the kind of bug, their number, a release, its source and its tests.
plant() {
    "$restitch" plant -C "tune/releases/$3" "$4" --by "$1" --count "$2" --out "$1.jsonl" -- \
        python3 -m pytest -q -oaddopts= -ofilterwarnings= "-opythonpath=src ." "${@:5}"
}

quarter_of_functions() {
    jq -sc 'group_by(.function) | to_entries[] | select(.key % 4 == 0).value[]' "$1"
}

swaps() {
    [ -e tune/tasks.jsonl ] || real_tasks tune
    [ -e report/tasks.jsonl ] || real_tasks report
    jq -c --slurpfile bugs "$benches/bugs/report.jsonl" \
        'select(.task_id | IN($bugs[] | select(.changed_lines == 1).id))' report/tasks.jsonl > report/one-line.jsonl
    plant swaps 20 toolz-1.2.0 toolz toolz/tests/test_{iter,dict,func}toolz.py
    plant swaps 20 semver-3.2.2 src tests
    plant swaps 20 python-slugify-9.2.1 slugify tests
    plant swaps 20 tabulate-0.8.10 tabulate.py test
    plant swaps 20 sqlparse-0.6.1 sqlparse tests/test_{format,grouping,parse,split}.py
    quarter_of_functions swaps.jsonl > held-swaps.jsonl
}

search() {
    "$restitch" eval held-swaps.jsonl --run "planted-$1.run" --budget 200 "${@:2}"
    "$restitch" eval report/one-line.jsonl --run "real-$1.run" --budget 200 "${@:2}"
}

bugs() {
    [ -e tune/tasks.jsonl ] || real_tasks tune
    plant model 50 toolz-1.2.0 toolz toolz/tests/test_{iter,dict,func}toolz.py
    plant model 25 tabulate-0.8.10 tabulate.py test
    plant model 24 sqlparse-0.6.1 sqlparse tests/test_{format,grouping,parse,split}.py
    quarter_of_functions model.jsonl > held.jsonl
    # A real fix of a held-out function would show the model that function's right code.
    jq -c --slurpfile held held.jsonl '.project |= "tune/" + .
        | select(.task_id as $id | all($held[]; . as $it | $id | endswith($it.function | sub(".*[:.]"; "")) | not))' \
        tune/tasks.jsonl > real.jsonl
}

edit() {
    "$restitch" train adapter model.jsonl real.jsonl --test held.jsonl --method edit --out edit --max-length 1100 "$@"
}

# A step costs as much as all its replies, so only short tasks are taken.
rl() {
    local short='select(.prompt + .buggy_solution | length < 400)' number='.task_id | ltrimstr("Python/") | tonumber'
    jq -c "$short | select($number % 4 == 2)" "$shared/data/humanevalpack/python.jsonl" > "tune-$1.jsonl"
    jq -c "$short | select($number % 4 != 2)" "$shared/data/humanevalpack/python.jsonl" > "test-$1.jsonl"
    "$restitch" train adapter "tune-$1.jsonl" --test "test-$1.jsonl" --method "$1" --out "$1" \
        --learning-rate "${RATE:-0.0001}" --steps 52 --samples 16 --timeout 2
}

sat() {
    "$restitch" train adapter --sat "$2" --method "$1" --out "sat-$1-$2" --learning-rate "${RATE:-0.0001}" --steps 120 --samples 4
}

levels() {
    for level in 3-3-1 3-3-2 3-4-4 3-5-8 3-8-16; do
        "$restitch" eval "sat:$level" --run "sat-$1-$level.run" --strategy resample --programs 8 --limit 40 --max-tokens 14 "${@:2}" > /dev/null
    done
    "$restitch" report "sat-$1"-*.run
}

ranker() {
    local name library tests=()
    name=$(IFS=; echo "$*")
    [ -e report/tasks.jsonl ] || real_tasks report
    library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    for package in boltons cachetools mistune parse pathspec; do
        tests+=(--test "$(printf '%s\n' report/releases/"$package"-* | sort -V | tail -1)")
    done
    "$restitch" train ranker "$library" "${tests[@]}" --out "$name.ranker" --time-limit "${MINUTES:-4}m" --json --encoder "$@" > "$name.json"
}

"${@:4}"
