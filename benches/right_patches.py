#!/usr/bin/env python3
"""Make a labelled set of patches that pass their tests, and measure what tells the right ones."""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]
HERE = Path(__file__).parent
PLANTED_EACH = 10


def read(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def package_of(task: Record) -> str:
    return Path(task["project"]).name.rpartition("-")[0]


def tasks(args: argparse.Namespace) -> None:
    """The real tuning bugs, and bugs planted in one release of each of their packages."""
    bugs = str(HERE / "bugs/tune.jsonl")
    maker = [sys.executable, str(HERE / "real_bugs.py"), "tasks", args.restitch, bugs, args.work]
    subprocess.run(maker, check=True)
    real = read(args.work / "tasks.jsonl")
    planted = args.work / "planted.jsonl"
    for task in {package_of(it): it for it in reversed(real)}.values():
        flags = ["-C", args.work / task["project"], f"--count={PLANTED_EACH}", "--out", planted]
        subprocess.run([args.restitch, "plant", *flags, "--", *task["command"]], check=True)
    # The packages take turns, so that a run which is cut short still covers them all.
    groups = [itertools.groupby(it, package_of) for it in [real, read(planted)]]
    lists = [list(group) for _, group in itertools.chain(*groups)]
    mixed = filter(None, itertools.chain(*itertools.zip_longest(*lists)))
    (args.work / "set.jsonl").write_text("".join(json.dumps(it) + "\n" for it in mixed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["tasks"])
    parser.add_argument("restitch")
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    args.work = args.work.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    tasks(args)


if __name__ == "__main__":
    main()
