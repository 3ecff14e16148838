"""Makes the inputs that commands.py times Restitch on."""

import difflib
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from many_failures import from_pypi, replace

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/format-1.run"
PROGRAMS, FEEDBACKS = 20, 12


@dataclass
class Package:
    """A release from PyPI, some of its tests, and a bug that they catch."""

    requirement: str
    tests: str
    file: str
    right: str
    wrong: str

    def command(self) -> list[str]:
        return ["python3", "-m", "pytest", "-q", self.tests]

    def unpack(self, folder: Path, has_bug: bool) -> Path:
        from_pypi(self.requirement, folder)
        if has_bug:
            replace(folder / self.file, self.right, self.wrong)
        return folder

    def diff(self, folder: Path) -> str:
        """The patch that mends the bug in `folder`."""
        old = (folder / self.file).read_text()
        sides = [it.splitlines(keepends=True) for it in [old, old.replace(self.wrong, self.right)]]
        return "".join(difflib.unified_diff(sides[0], sides[1], f"a/{self.file}", f"b/{self.file}"))


PACKAGES = {
    "inflection": Package(
        "inflection==0.5.1",
        "test_inflection.py",
        "inflection/__init__.py",
        "if number % 100 in (11, 12, 13):",
        "if number % 100 in (11, 12):",
    ),
    "sympy": Package(
        "sympy==1.13.3",
        "sympy/utilities/tests/test_misc.py",
        "sympy/utilities/misc.py",
        "if 11 <= k <= 13:",
        "if 11 <= k <= 12:",
    ),
}


def write_samples(size: int, tasks: Path, path: Path) -> Path:
    """The solutions of HumanEvalFix's first twenty tasks in turn, each with its own comment."""
    rows = [json.loads(line) for line in tasks.read_text().splitlines()[:20]]
    with path.open("w") as file:
        for number, row in enumerate(islice(cycle(rows), size)):
            code = f"{row['canonical_solution']}# {number}\n"
            print(json.dumps({"task_id": row["task_id"], "completion": code}), file=file)
    return path


def write_run(size: int, file: Path) -> Path:
    """The fixture's first branch, copied into trees of 500 attempts. One repair in five passes."""
    paths = [[p] for p in range(PROGRAMS)]
    paths += [[*path, f] for path in paths for f in range(FEEDBACKS)]
    paths += [[*path, 0] for path in paths[PROGRAMS:]]
    with closing(sqlite3.connect(shutil.copy(FIXTURE, file))) as run, run:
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
    return file


def compact(path: list[int]) -> str:
    return json.dumps(path, separators=(",", ":"))
