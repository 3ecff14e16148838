#!/usr/bin/env python3
"""Real bugs of real packages: write them as project tasks, or see how `fix` ranks their functions.

BUGS is bugs/tune.jsonl or bugs/report.jsonl. Each bug is made in the folder WORK, from a release
that is downloaded. Needs the Python packages in bugs/requirements.txt.

  real_bugs.py tasks restitch BUGS WORK
  restitch eval WORK/tasks.jsonl --run real.run --model smollm3-3b --budget 2000
"""

import argparse
import ast
import difflib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]
# A score for each function, by its file and first line.
Scores = dict[tuple[str, int], float]
MAKER = str(Path(__file__).parent / "bugs/make_bug.py")
NO_NEWLINE = "\n\\ No newline at end of file\n"


def make(args: argparse.Namespace, bug: Record) -> tuple[Path, list[str]]:
    maker = [sys.executable, MAKER, args.bugs, args.work, bug["id"]]
    _, folder, _, *command = shlex.split(subprocess.check_output(maker, text=True))
    return Path(folder), command


def suspects(restitch: str, folder: Path, command: list[str]) -> tuple[list[Record], Scores]:
    """The suspects, and the plain Ochiai score of each function that a failing test ran."""
    line = [restitch, "fix", "-C", str(folder), "--json", "--suspects", "--", *command]
    env = {**os.environ, "RESTITCH_LOG": "restitch::localize=trace", "NO_COLOR": "1"}
    done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        print(done.stderr, file=sys.stderr)
    logged = re.findall(r"ochiai=(\S+) line=(\d+) file=(.+)", done.stderr)
    scores = {(file, int(first)): float(score) for score, first, file in logged}
    return [json.loads(line) for line in done.stdout.splitlines()], scores


def chance_in_top(scores: Scores, faulty: set[tuple[str, int]], top: int) -> float:
    """The chance that the faulty function is among the first `top`, if ties are broken by lot."""
    if not faulty:
        return 0.0
    best = max(scores[it] for it in faulty)
    others = [score for it, score in scores.items() if it not in faulty]
    room = top - sum(score > best for score in others)
    return min(max(room / (others.count(best) + 1), 0.0), 1.0)


def body(path: Path, name: str) -> range:
    """The lines of a function or a method."""
    node: Any = ast.parse(path.read_bytes())
    for part in name.split("."):
        node = [it for it in node.body if getattr(it, "name", None) == part][-1]
    return range(node.lineno, node.end_lineno + 1)


def locate(args: argparse.Namespace, bugs: list[Record]) -> None:
    ranks = []
    plain = dict.fromkeys([1, 3, 8], 0.0)
    for bug in bugs:
        folder, command = make(args, bug)
        lines = body(folder / bug["file"], bug["function"])
        sites, scores = suspects(args.restitch, folder, command)
        hits = [
            site["file"] == bug["file"] and all(line in lines for line in site["lines"])
            for site in sites
        ]
        ranks.append(hits.index(True) + 1 if True in hits else None)
        faulty = {(file, line) for file, line in scores if file == bug["file"] and line in lines}
        for top in plain:
            plain[top] += chance_in_top(scores, faulty, top)
        print(f"{bug['id']:60} {ranks[-1]}", flush=True)
    for top, expected in plain.items():
        found = sum(rank is not None and rank <= top for rank in ranks)
        print(f"in the top {top}: {found} of {len(bugs)} ({found / len(bugs):.0%})")
        print(f"  by plain Ochiai: {expected:.1f} ({expected / len(bugs):.0%})")


def tasks(args: argparse.Namespace, bugs: list[Record]) -> None:
    with (args.work / "tasks.jsonl").open("w") as out:
        for bug in bugs:
            (folder, command), file = make(args, bug), bug["file"]
            project = Path("releases", f"{bug['package']}-{bug['fixed']}")
            diff = unified(
                file, (args.work / project / file).read_bytes(), (folder / file).read_bytes()
            )
            task = {"task_id": bug["id"], "project": str(project), "command": command, "bug": diff}
            print(json.dumps(task), file=out)


def unified(file: str, old: bytes, new: bytes) -> str:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", it.decode()) for it in [old, new])
    lines = difflib.unified_diff(before, after, f"a/{file}", f"b/{file}")
    return "".join(it if it.endswith("\n") else it + NO_NEWLINE for it in lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stage", choices=["locate", "tasks"])
    parser.add_argument("restitch")
    parser.add_argument("bugs", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--ids", nargs="+", default=[""], help="only bugs whose id ends so")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bugs = [json.loads(line) for line in args.bugs.read_text().splitlines()]
    chosen = [bug for bug in bugs if bug["id"].endswith(tuple(args.ids))]
    (locate if args.stage == "locate" else tasks)(args, chosen)


if __name__ == "__main__":
    main()
