#!/usr/bin/env python3
"""Put a real bug back into a real package: one function as an earlier release had it.

    make_bug.py LIST WORK          lists the bugs
    make_bug.py LIST WORK ID       makes WORK/bugs/ID, and prints the command that fails there

Needs the packages in requirements.txt, beside this file. Source archives are kept in WORK/releases.
"""

import ast
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from unearth import PackageFinder

FINDER = PackageFinder(no_binary=[":all:"], ignore_compatibility=True)


def release(work: Path, package: str, version: str) -> Path:
    """The unpacked source archive of one release."""
    folder = work / "releases" / f"{package}-{version}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        best = FINDER.find_best_match(f"{package}=={version}").best
        if best is None:
            raise LookupError(f"{package} {version} has no source archive")
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            FINDER.download_and_unpack(best.link, Path(scratch) / "source").rename(folder)
    return folder


def functions(text: str) -> dict[str, ast.FunctionDef]:
    """Functions and methods by dotted name. Of several with one name, the last."""
    found = {}

    def visit(body: list[ast.stmt], prefix: str) -> None:
        for node in body:
            if isinstance(node, ast.FunctionDef):
                found[prefix + node.name] = node
            elif isinstance(node, ast.ClassDef):
                visit(node.body, f"{prefix}{node.name}.")

    visit(ast.parse(text).body, "")
    return found


def body_lines(function: ast.FunctionDef) -> slice:
    """The lines after the signature and the docstring."""
    if ast.get_docstring(function) is not None:
        return slice(function.body[0].end_lineno, function.end_lineno)
    first = function.body[0]
    start = min([first.lineno, *(it.lineno for it in getattr(first, "decorator_list", []))])
    return slice(start - 1, function.end_lineno)


def reverted(new: str, old: str, name: str) -> str:
    """`new`, with the body that the function has in `old`."""
    lines = new.splitlines(keepends=True)
    lines[body_lines(functions(new)[name])] = old.splitlines(keepends=True)[
        body_lines(functions(old)[name])
    ]
    return "".join(lines)


def command(bug: dict) -> list[str]:
    """Tests that already fail in the fixed release, for want of a tool say, are left out."""
    skipped = [f"--deselect={test}" for test in bug["skip"]]
    settings = ["-oaddopts=", "-ofilterwarnings=", "-opythonpath=src ."]
    return ["python3", "-m", "pytest", "-q", *settings, *skipped, *bug["tests"]]


def make(bug: dict, work: Path) -> Path:
    """A fresh folder with the bug in it. The changelog stays, as it would in a checkout."""
    fixed, buggy = (release(work, bug["package"], bug[which]) for which in ("fixed", "buggy"))
    folder = work / "bugs" / bug["id"]
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(fixed, folder)
    path = folder / bug["file"]
    text = reverted(path.read_text(), (buggy / bug["file"]).read_text(), bug["function"])
    path.write_text(text, newline="\r\n" if b"\r\n" in path.read_bytes() else "\n")
    return folder


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    bugs = {bug["id"]: bug for bug in map(json.loads, Path(sys.argv[1]).read_text().splitlines())}
    if len(sys.argv) == 3:
        for bug in bugs.values():
            print(f"{bug['id']:60} {bug['size']:6} {bug['function_lines']:4} lines")
    else:
        bug = bugs[sys.argv[3]]
        print(f"cd {make(bug, Path(sys.argv[2]).resolve())} && {shlex.join(command(bug))}")


if __name__ == "__main__":
    main()
