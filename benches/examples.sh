#!/usr/bin/env bash
# Runs the README's first command with ten seeds, and on the other examples. Each diff is applied to
# a copy, whose tests must then pass.
# Usage: benches/examples.sh RESTITCH
set -uo pipefail
restitch=$1 examples=$(dirname "$0")/../examples

try() {
    local copy start=$SECONDS result=fixed
    copy=$(mktemp -d)
    cp -r "$examples/$1/." "$copy"
    "$restitch" fix -C "$examples/$1" --model smollm3-3b --seed "$2" -- "${@:3}" 2> "$copy/log" > "$copy/patch" &&
        (cd "$copy" && git apply patch && "${@:3}") > /dev/null 2>&1 || result="NOT FIXED"
    echo "$1, seed $2: $result in $((SECONDS - start)) s; $(grep -o '[0-9]* generated' "$copy/log")"
    rm -r "$copy"
}

for seed in {0..9}; do try median "$seed" python3 -m unittest; done
try inventory 0 python3 -m unittest
try search 0 python3 -m unittest
try largest 0 node --test
