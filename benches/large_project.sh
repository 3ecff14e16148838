#!/usr/bin/env bash
# Times all that `fix` does before its first token, twice, in a repository of 50,000 source files
# with a 2 GB ignored folder. The tests themselves are nearly free, so the time is ours.
# Usage: benches/large_project.sh RESTITCH
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/../examples/median" "$work/project"
cd "$work/project"
python3 - << 'PYTHON'
from pathlib import Path
for number in range(50_000):
    path = Path(f"lib/part_{number // 100}/module_{number}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"def step_{number}_{i}(values):\n    return sorted(values)[{i}]\n" for i in range(20)))
PYTHON
mkdir data
for part in {1..20}; do truncate -s 100M "data/$part"; done
echo data > .gitignore
git init -q && git add . && git -c gc.auto=0 -c user.name=bench -c user.email=bench@example.com commit -qm start
TIMEFORMAT='%1R s'
for run in first second; do
    echo "== $run"
    time "$1" fix --suspects --work-dir "$work/copies" -- python3 -m unittest test_stats | sed -n 1p
done
