#!/usr/bin/env python3
"""Run `restitch fix` on real bugs of real packages, with no file named.

BUGS is a list in JSON lines. MAKER is the script that comes with it: `MAKER BUGS WORK ID` puts one
bug back into its package and prints `cd FOLDER && TEST COMMAND`. Results are added to a file in
WORK, so running a stage again resumes it.
"""

import argparse
import ast
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def make(args: argparse.Namespace, bug: Record) -> tuple[Path, list[str]]:
    maker = [sys.executable, args.maker, args.bugs, args.work, bug["id"]]
    _, folder, _, *command = shlex.split(subprocess.check_output(maker, text=True))
    return Path(folder), command


def fix(args: argparse.Namespace, folder: Path, command: list[str], *flags: str) -> list[Record]:
    line = [args.restitch, "fix", "-C", folder, "--json", *flags, "--", *command]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        print(done.stderr, file=sys.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def body(path: Path, name: str) -> range:
    """The lines of a function or a method."""
    node: Any = ast.parse(path.read_bytes())
    for part in name.split("."):
        node = [it for it in node.body if getattr(it, "name", None) == part][-1]
    return range(node.lineno, node.end_lineno + 1)


def locate(args: argparse.Namespace, bugs: list[Record]) -> None:
    ranks = []
    for bug in bugs:
        folder, command = make(args, bug)
        lines = body(folder / bug["file"], bug["function"])
        hits = [
            site["file"] == bug["file"] and all(line in lines for line in site["lines"])
            for site in fix(args, folder, command, "--suspects")
        ]
        ranks.append(hits.index(True) + 1 if True in hits else None)
        print(f"{bug['id']:60} {ranks[-1]}", flush=True)
    for top in [1, 3, 8]:
        found = sum(rank is not None and rank <= top for rank in ranks)
        print(f"in the top {top}: {found} of {len(bugs)} ({found / len(bugs):.0%})")


def repair(args: argparse.Namespace, bugs: list[Record]) -> None:
    log = args.work / f"{args.name or args.strategy}.jsonl"
    log.touch()
    results = {it["id"]: it for it in map(json.loads, log.read_text().splitlines())}
    flags = [f"--model={args.model}", f"--budget={args.budget}", f"--strategy={args.strategy}"]
    for bug in bugs:
        if bug["id"] not in results:
            said = fix(args, *make(args, bug), *flags, *shlex.split(args.flags))
            results[bug["id"]] = {"id": bug["id"], "status": "error", **(said[0] if said else {})}
            with log.open("a") as file:
                print(json.dumps(results[bug["id"]]), file=file)
        result = results[bug["id"]]
        print(f"{bug['id']:60} {result['status']:10}", *spent([result], 1), flush=True)
        print(result.get("diff") or "", end="")
    all_results = [results[bug["id"]] for bug in bugs]
    fixed = sum(result["status"] == "fixed" for result in all_results)
    print(f"fixed {fixed} of {len(bugs)}, in", *spent(all_results, 1))
    if fixed:
        print("per repair:", *spent(all_results, fixed))


def spent(results: list[Record], repairs: int) -> list[str]:
    units = {"generated_tokens": "tokens", "computed_tokens": "rows", "seconds": "s"}
    costs = [result["cost"] for result in results if "cost" in result]
    return [f"{sum(it[key] for it in costs) / repairs:.0f} {unit}" for key, unit in units.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["locate", "repair"])
    parser.add_argument("restitch")
    parser.add_argument("maker", type=Path)
    parser.add_argument("bugs", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--ids", nargs="+", default=[""], help="only bugs whose id ends so")
    parser.add_argument("--model", default="smollm3-3b")
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--strategy", default="forks")
    parser.add_argument("--flags", default="", help="more flags for `restitch fix`")
    parser.add_argument("--name", help="of the file of results [default: the strategy]")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bugs = [json.loads(line) for line in args.bugs.read_text().splitlines()]
    chosen = [bug for bug in bugs if bug["id"].endswith(tuple(args.ids))]
    (locate if args.stage == "locate" else repair)(args, chosen)


if __name__ == "__main__":
    main()
