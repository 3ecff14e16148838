#!/usr/bin/env python3
"""Time `restitch fix` on real packages in which one change has broken many places.

Each package is downloaded into WORK. The cases `places-10` and `places-100` are generated: they
call a renamed function from that many lines. Needs Python 3.11 with unearth, pytest, pynose, ruff
and numpy 2, and also cargo, npm and tsc. The flags after `--` go to `fix`.

  many_failures.py restitch WORK -- --model smollm3-3b
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from unearth import PackageFinder


def from_pypi(requirement: str, folder: Path) -> None:
    match = PackageFinder(no_binary=[":all:"], ignore_compatibility=True)
    best = match.find_best_match(requirement).best or sys.exit(f"cannot find {requirement}")
    match.download_and_unpack(best.link, folder)


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as files:
        top = files.getnames()[0].split("/")[0]
        files.extractall(folder.parent, filter="data")
    (folder.parent / top).rename(folder)


def replace(file: Path, old: str, new: str) -> None:
    text = file.read_text()
    if old not in text:
        sys.exit(f"{file} does not hold {old!r}")
    file.write_text(text.replace(old, new))


def humantime(folder: Path) -> None:
    address = "https://static.crates.io/crates/humantime/humantime-2.4.0.crate"
    unpack(Path(urllib.request.urlretrieve(address)[0]), folder)
    replace(folder / "src/duration.rs", "fn mul(", "fn times(")
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=folder, check=True)


def zod(folder: Path) -> None:
    name = subprocess.check_output(
        ["npm", "pack", "-s", "zod@3.25.76"], cwd=folder.parent, text=True
    )
    unpack(folder.parent / name.strip(), folder)
    field = "readonly {}: ZodParsedType"
    file = folder / "src/v3/helpers/parseUtil.ts"
    replace(file, field.format("parsedType"), field.format("inputType"))


def places(count: int, folder: Path) -> None:
    folder.mkdir()
    # With two unused functions, only the model can tell which one is meant.
    units = "def to_cents(euros):\n    return euros * 100\n\n\n"
    units += "def to_text(euros):\n    return f'{euros} EUR'\n"
    (folder / "units.py").write_text(units)
    names = [f"fee{at}" for at in range(count)]
    for at, name in enumerate(names):
        body = f"import units\n\nPRICE = units.cents({at})\n"
        (folder / f"{name}.py").write_text(body)
    total = " + ".join(f"{name}.PRICE" for name in names)
    wanted = 100 * sum(range(count))
    test = f"import {', '.join(names)}\n\n\ndef test_total():\n    assert {total} == {wanted}\n"
    (folder / "test_fees.py").write_text(test)


TOOLZ_TESTS = "toolz/tests/test_itertoolz.py toolz/tests/test_dicttoolz.py"
# The package's other five files of tests cannot load today, whatever is done to the package.
LOADING = " ".join(
    f"transforms3d/tests/test_{it}.py" for it in ["axangles", "euler", "reflections"]
)
CASES: dict[str, tuple[Callable[[Path], None], str]] = {
    "toolz": (partial(from_pypi, "toolz==0.9.0"), f"python3 -m pytest -q {TOOLZ_TESTS}"),
    "transforms3d": (partial(from_pypi, "transforms3d==0.3.1"), f"python3 -m pytest -q {LOADING}"),
    "humantime": (humantime, "cargo test --offline --lib"),
    "schema": (partial(from_pypi, "schema==0.7.7"), "ruff check --isolated --select E721"),
    "zod": (zod, "tsc --noEmit --strict --target es2020 --module nodenext src/v3/index.ts"),
    "places-10": (partial(places, 10), "python3 -m pytest -q"),
    "places-100": (partial(places, 100), "python3 -m pytest -q"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("restitch")
    parser.add_argument("work", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    ours, _, flags = shlex.join(sys.argv[1:]).partition(" -- ")
    args = parser.parse_args(shlex.split(ours))
    args.work.mkdir(parents=True, exist_ok=True)
    print("| Case | Result | Changed lines | For no tokens | Generated tokens | Seconds |")
    print("|---|---|---|---|---|---|")
    for name in args.cases:
        make, command = CASES[name]
        folder = args.work.resolve() / name
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        fix = [
            args.restitch,
            "fix",
            "-C",
            str(folder),
            "--json",
            "--start-over",
            *shlex.split(flags),
        ]
        start = time.monotonic()
        with folder.with_suffix(".log").open("w") as log:
            done = subprocess.run(
                [*fix, "--", *shlex.split(command)], stdout=subprocess.PIPE, stderr=log, check=False
            )
        if not done.stdout:
            sys.exit(f"{name} could not run; see {log.name}")
        folder.with_suffix(".json").write_bytes(done.stdout)
        report = json.loads(done.stdout)
        cost = report["cost"]
        seconds = time.monotonic() - start - cost["load_seconds"]
        cells = [report[key] for key in ["status", "changed_lines", "free_lines"]]
        cells = [name, *cells, cost["generated_tokens"], f"{seconds:.0f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
