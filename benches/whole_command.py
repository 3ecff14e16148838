#!/usr/bin/env python3
"""Time `restitch fix` on slow test suites, as a multiple of each suite's own time.

Each package is downloaded into WORK, and one of its lines is broken. The model is the scripted
server of SHARED/tools/fix_cases.py, which gives the right patch at once. Builds are taken out of
both times, and reported apart. Needs Python 3.11 with unearth, pytest and numpy, and cargo.

  whole_command.py restitch SHARED WORK
"""

import argparse
import importlib
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from many_failures import from_pypi, replace, unpack


@dataclass
class Case:
    fetch: Callable[[Path], None]
    command: str
    file: str
    right: str
    wrong: str


@dataclass
class Timing:
    """The seconds of a run and of its builds, and the time of its first failure after any build."""

    seconds: float
    builds: float
    first_failure: float
    output: str


def chrono(folder: Path) -> None:
    address = "https://static.crates.io/crates/chrono/chrono-0.4.38.crate"
    unpack(Path(urllib.request.urlretrieve(address)[0]), folder)
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=folder, check=True)


CASES = {
    "networkx": Case(
        partial(from_pypi, "networkx==3.4.2"),
        "python3 -m pytest -v networkx",
        "networkx/algorithms/dominating.py",
        "return len(set(G) - testset - nbrs) == 0",
        "return len(set(G) - testset - nbrs) != 0",
    ),
    "chrono": Case(
        chrono,
        "cargo test --offline",
        "src/month.rs",
        "Month::January => Month::December,",
        "Month::January => Month::November,",
    ),
}


def timed(words: list[str], folder: Path, failure: str) -> Timing:
    """Runs a command. `failure` matches the line with which it shows a failing test."""
    env = {**os.environ, "RESTITCH_LOG": "restitch::testing=debug", "PYTHONUNBUFFERED": "1"}
    start, first, lines = time.monotonic(), float("nan"), []
    with subprocess.Popen(
        words, cwd=folder, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout or []:
            lines.append(f"{time.monotonic() - start:6.1f} {line}")
            if not first > 0 and re.search(failure, line):
                first = time.monotonic() - start
    output = "".join(lines)
    builds = [float(it) for it in re.findall(r"building_seconds=([\d.]+)", output)]
    return Timing(time.monotonic() - start, sum(builds), first - sum(builds[:1]), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("restitch", type=Path)
    parser.add_argument("shared", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.path.append(str(args.shared / "tools"))
    serve = importlib.import_module("fix_cases").serve
    args.work.mkdir(parents=True, exist_ok=True)
    print(
        "| Case | By hand, s | `fix`, s | Ratio | Its builds, s | First failure, s | By hand, s |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in args.cases:
        case, folder = CASES[name], args.work.resolve() / name
        shutil.rmtree(folder, ignore_errors=True)
        case.fetch(folder)
        replace(folder / case.file, case.right, case.wrong)
        words = case.command.split()
        is_cargo = words[0] == "cargo"
        # This builds the tests, or writes Python's bytecode, as a user's earlier runs would have.
        prepare = "--no-run" if is_cargo else "--collect-only"
        subprocess.run([*words, prepare], cwd=folder, capture_output=True, check=True)
        hand = timed(words + ["--no-fail-fast"] * is_cargo, folder, r"\bFAILED\b")
        files = {case.file: (folder / case.file).read_text()}
        with serve({"files": files, "right": [[case.file, case.wrong, case.right]]}) as url:
            flags = ["--apply", "--server", url, "--"]
            fix = timed(
                [str(args.restitch.resolve()), "fix", *flags, *words], folder, "^first fail"
            )
        folder.with_suffix(".log").write_text(fix.output)
        if case.right not in (folder / case.file).read_text():
            sys.exit(f"{name} was not fixed; see {folder}.log")
        seconds = fix.seconds - fix.builds
        cells = [hand.seconds, seconds, seconds / hand.seconds, fix.builds, fix.first_failure]
        row = " | ".join(f"{it:.2f}" for it in [*cells, hand.first_failure])
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
