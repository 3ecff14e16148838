#!/usr/bin/env bash
# Builds a CUDA binary and its tests, and packs them with the script that measures a card. The
# archive needs no Rust and no network on the machine that has the card. Building needs nvcc on PATH.
# Usage: benches/card/pack.sh ARCHIVE.tar.gz [CARGO_PROFILE]
set -euo pipefail
archive=$(realpath "${1:?name the archive to write}")
cd "$(dirname "$0")/../.."
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
folder=$stage/restitch-card
mkdir "$folder"

cargo test --locked --profile "${2:-release}" --features cuda --test it --no-run \
    --message-format json-render-diagnostics > "$stage/built.jsonl"
for name in restitch it; do
    built=$(grep -oP "\"executable\":\"\K[^\"]*/$name(-[0-9a-f]+)?(?=\")" "$stage/built.jsonl")
    strip -o "$folder/$name" "$built"
done
mv "$folder/it" "$folder/tests"
cp -r benches/card/*.py examples/median "$folder"
git describe --always --dirty > "$folder/commit"
tar -C "$stage" -czf "$archive" restitch-card
echo "On the machine with the card: tar xzf $(basename "$archive") && python3 restitch-card/measure.py"
