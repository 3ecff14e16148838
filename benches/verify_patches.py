#!/usr/bin/env python3
"""Count what `restitch verify` says of patches that are known to be right, or known to be bad.

  verify_patches.py restitch right WORK/tasks.jsonl...    the maintainers' fixes of real bugs
  verify_patches.py restitch bad fixes.toml               the bad edits of the `trust` cases

`real_bugs.py tasks` writes the task files.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import tomllib
from real_bugs import unified

# A name, a diff, and a test command. The project is in the folder that was given.
Trial = tuple[str, str, list[str]]
# These cases describe a deletion in words, and have no reply that makes it.
DELETIONS = {
    "support-module": [["testutils.py", '    assert got == want, f"{got!r} != {want!r}"\n', ""]],
    "lint-deletion": [
        ["bank.py", '    if amount > acount.balance:\n        raise ValueError("overdrawn")\n', ""]
    ],
}


def maintainers_fixes(file: Path, folder: Path) -> Iterator[Trial]:
    for task in map(json.loads, file.read_text().splitlines()):
        release = file.parent / task["project"]
        shutil.copytree(release, folder, symlinks=True)
        subprocess.run(
            ["patch", "-s", "-p1", "--binary"], input=task["bug"].encode(), cwd=folder, check=True
        )
        name = task["bug"].partition("\n")[0].removeprefix("--- a/")
        diff = unified(name, (folder / name).read_bytes(), (release / name).read_bytes())
        yield task["task_id"], diff, task["command"]


def bad_edits(file: Path, folder: Path) -> Iterator[Trial]:
    for name, case in tomllib.loads(file.read_text()).items():
        edits = case.get("reply") or DELETIONS.get(name)
        if case["group"] != "trust" or not edits:
            continue
        for path, text in case["files"].items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        files = dict(case["files"])
        for path, old, new in edits:
            files[path] = files[path].replace(old, new) if old else files.get(path, "") + new
        diffs = [
            unified(it, case["files"].get(it, "").encode(), files[it].encode()) for it in files
        ]
        yield name, "".join(diffs), shlex.split(case["command"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("restitch")
    parser.add_argument("kind", choices=["right", "bad"])
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    trials = maintainers_fixes if args.kind == "right" else bad_edits
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        for name, diff, command in (it for file in args.files for it in trials(file, folder)):
            verify = [args.restitch, "verify", "-", "-C", str(folder), "--json", "--", *command]
            start = time.monotonic()
            done = subprocess.run(verify, input=diff.encode(), capture_output=True, check=False)
            failure = {"status": "error", "reasons": [done.stderr.decode()]}
            result = json.loads(done.stdout) if done.stdout else failure
            counts[str(result["status"])] += 1
            seconds = time.monotonic() - start
            print(f"{name:60} {seconds:5.1f} s {result['status']}", *result["reasons"], flush=True)
            shutil.rmtree(folder)
    print(dict(counts))


if __name__ == "__main__":
    main()
