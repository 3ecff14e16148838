#!/usr/bin/env python3
"""Time scoring, reporting and branching at the usual size and at ten times that.

Usage: benches/scale.py RESTITCH HUMANEVAL [score|report|branches]...
"""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/format-1.run"
PROGRAMS, FEEDBACKS = 20, 12


def score(size: int, tasks: Path, work: Path) -> list[str]:
    """HumanEval's first twenty solutions in turn, each made distinct by a comment."""
    rows = [json.loads(line) for line in gzip.decompress(tasks.read_bytes()).splitlines()[:20]]
    with (work / "samples").open("w") as file:
        for number, row in enumerate(islice(cycle(rows), size)):
            code = f"{row['canonical_solution']}# {number}\n"
            print(json.dumps({"task_id": row["task_id"], "completion": code}), file=file)
    return ["score", str(tasks), str(work / "samples"), "--json"]


def report(size: int, _tasks: Path, work: Path) -> list[str]:
    """The fixture's first branch, copied into trees of 500 attempts. One repair in five passes."""
    paths = [[p] for p in range(PROGRAMS)]
    paths += [[*path, f] for path in paths for f in range(FEEDBACKS)]
    paths += [[*path, 0] for path in paths[PROGRAMS:]]
    with closing(sqlite3.connect(shutil.copy(FIXTURE, work / "run"))) as run, run:
        for name, value in [("programs", PROGRAMS), ("feedbacks", FEEDBACKS)]:
            run.execute("UPDATE settings SET value = ? WHERE name = ?", (value, name))
        for table in ["tasks", "attempts", "texts", "verdicts"]:
            old = run.execute(f"SELECT * FROM {table}").fetchall()
            models = {row[1]: row for row in old}
            run.execute(f"DELETE FROM {table}")
            insert = f"INSERT INTO {table} VALUES ({','.join('?' * len(old[0]))})"
            for task in range(size // len(paths)):
                if table == "tasks":
                    run.execute(insert, (str(task), task, *old[0][2:]))
                    continue
                for path in paths:
                    if model := models.get(compact([0] * len(path))):
                        row = [str(task), compact(path), *model[2:]]
                        if table == "attempts" and path[:-1]:
                            row[4] = compact(path[:-1])
                        if table == "verdicts":
                            row[2] = row[3] = len(path) == 3 and (task + sum(path)) % 5 == 0
                        run.execute(insert, row)
    return ["report", str(work / "run"), "--html", str(work / "page.html")]


def branches(size: int, _tasks: Path, _work: Path) -> list[str]:
    prompt = "Write a short poem about a subject of your choice."
    flags = ["--model=smollm2-135m", "--max-tokens=32", "--temperature=1", f"-n{size}"]
    return ["generate", prompt, *flags]


def compact(path: list[int]) -> str:
    return json.dumps(path, separators=(",", ":"))


def main(restitch: str, tasks: str, *chosen: str) -> None:
    for prepare, usual in [(score, 10_000), (report, 50_000), (branches, 100)]:
        if chosen and prepare.__name__ not in chosen:
            continue
        for size in [usual, 10 * usual]:
            with tempfile.TemporaryDirectory() as work:
                command = [restitch, *prepare(size, Path(tasks), Path(work))]
                start, child = (
                    time.monotonic(),
                    subprocess.Popen(command, stdout=subprocess.DEVNULL),
                )
                _, status, usage = os.wait4(child.pid, 0)
                seconds, peak = time.monotonic() - start, usage.ru_maxrss / 1024
            if status:
                sys.exit(f"{command} failed")
            print(f"{prepare.__name__} {size}: {seconds:.1f} s, peak {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
