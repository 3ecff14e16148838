#!/usr/bin/env python3
"""Plant bugs that leave something out, as most real bugs do, and write them as project tasks.

`restitch plant` swaps one token, so its fixes never add anything. These bugs lack a statement, a
guard, an operand, an element, an argument or a call, or they use the wrong member of an object.
Of the tests that a bug fails, all but the first are hidden.

  omissions.py WORK COUNT > omissions.jsonl    COUNT bugs for each package of WORK/tasks.jsonl
"""

import ast
import difflib
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from right_patches import Record, package_of, read

# A bug that fails more tests than this would never have been released.
MOST_FAILURES = 8
TRIES_FOR_EACH = 8
TIMEOUT = 20
Mutation = tuple[str, "ast.stmt | ast.expr", str]


def without_one(node: ast.expr, field: str) -> Iterator[str]:
    items = getattr(node, field)
    for at in range(len(items)):
        rest = items[:at] + items[at + 1 :]
        yield ast.unparse(type(node)(**{**dict(ast.iter_fields(node)), field: rest}))


def expression_mutations(node: ast.expr, members: dict[str, set[str]]) -> Iterator[Mutation]:
    if isinstance(node, ast.BoolOp):
        yield from (("operand", node, it) for it in without_one(node, "values"))
    elif isinstance(node, (ast.Tuple, ast.List)):
        if len(node.elts) > 1 and isinstance(node.ctx, ast.Load):
            yield from (("element", node, it) for it in without_one(node, "elts"))
    elif isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        yield "call", node, ast.unparse(node.args[0])
    elif isinstance(node, ast.Call):
        yield from (("argument", node, it) for it in without_one(node, "keywords"))
    elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        others = members[node.value.id] - {node.attr}
        for other in difflib.get_close_matches(node.attr, others, 2, 0.4):
            yield "member", node, f"{node.value.id}.{other}"


def mutations(tree: ast.Module) -> Iterator[Mutation]:
    members: dict[str, set[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            members.setdefault(node.value.id, set()).add(node.attr)
    functions = [it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef)]
    for node in (it for function in functions for top in function.body for it in ast.walk(top)):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if isinstance(node, ast.stmt) and (is_call or type(node) in (ast.Assign, ast.AugAssign)):
            yield "statement", node, ""
        elif isinstance(node, ast.If) and len(node.body) == 1 and not node.orelse:
            yield "guard", node, ""
        elif isinstance(node, ast.expr) and node.lineno == node.end_lineno:
            yield from expression_mutations(node, members)


def mutated(source: bytes, node: "ast.stmt | ast.expr", new: str) -> bytes:
    lines = source.splitlines(keepends=True)
    line = lines[node.lineno - 1]
    line = line[: node.col_offset] + new.encode() + line[node.end_col_offset :] if new else b""
    return b"".join([*lines[: node.lineno - 1], line, *lines[node.end_lineno :]])


def failing_tests(folder: Path, command: list[str]) -> list[str]:
    """Returns nothing for a bug that hangs or names what does not exist, which no review misses."""
    line = [*command, "-rfE", "--tb=line", f"--maxfail={MOST_FAILURES + 1}"]
    try:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        run = subprocess.run(
            line,
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return []
    if re.search(r"NameError|UnboundLocalError|^ERROR", run.stdout, re.MULTILINE):
        return []
    return re.findall(r"^FAILED (.*?)(?: - .*)?$", run.stdout, re.MULTILINE)


def plant(task: Record, folder: Path, paths: set[Path], count: int) -> Iterator[Record]:
    by_kind: dict[str, list[tuple[Path, Mutation]]] = {}
    for path in sorted(it for it in paths if (folder / it).exists()):
        for mutation in mutations(ast.parse((folder / path).read_bytes())):
            by_kind.setdefault(mutation[0], []).append((path, mutation))
    for group in by_kind.values():
        random.Random(0).shuffle(group)
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_kind.values())))
    for number, (path, (kind, node, new)) in zip(range(TRIES_FOR_EACH * count), in_turn):
        source = (folder / path).read_bytes()
        buggy = mutated(source, node, new)
        (folder / path).write_bytes(buggy)
        failing = failing_tests(folder, task["command"])
        (folder / path).write_bytes(source)
        if 0 < len(failing) <= MOST_FAILURES:
            old, now = (it.decode().splitlines(keepends=True) for it in [source, buggy])
            yield {
                **task,
                "task_id": f"{Path(task['project']).name}/{kind}-{number}",
                "bug": "".join(difflib.unified_diff(old, now, f"a/{path}", f"b/{path}")),
                "hidden_tests": failing[1:],
            }


def main() -> None:
    work, count = Path(sys.argv[1]), int(sys.argv[2])
    for _, group in itertools.groupby(read(work / "tasks.jsonl"), package_of):
        tasks = list(group)
        paths = {Path(it["bug"].splitlines()[0].removeprefix("--- a/")) for it in tasks}
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "project")
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(work / tasks[0]["project"], folder, ignore=skipped)
            for bug in itertools.islice(plant(tasks[0], folder, paths, count), count):
                print(json.dumps(bug), flush=True)


if __name__ == "__main__":
    main()
