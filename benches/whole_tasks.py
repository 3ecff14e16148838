#!/usr/bin/env python3
"""Write real fixes of any shape as project tasks, in one file for each language.

whole_tasks.py SHARED SHARED/bugs/whole-report.jsonl WORK
restitch eval WORK/python.jsonl --run python.run --budget 2000 --stop-early
"""

import importlib
import json
import sys
from pathlib import Path


def main() -> None:
    shared, listing, work = (Path(it).resolve() for it in sys.argv[1:])
    sys.path.insert(0, str(shared / "tools"))
    maker = importlib.import_module("whole_fixes")
    lines: dict[str, list[str]] = {}
    for bug in map(json.loads, listing.read_text().splitlines()):
        task = {
            "task_id": bug["id"],
            "project": str(maker.make(bug, work).relative_to(work)),
            "command": maker.command(bug),
            "fix": maker.fix(bug, work),
        }
        lines.setdefault(bug["ecosystem"], []).append(json.dumps(task) + "\n")
    for language, tasks in lines.items():
        (work / f"{language}.jsonl").write_text("".join(tasks))


if __name__ == "__main__":
    main()
