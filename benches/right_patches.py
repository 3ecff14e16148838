#!/usr/bin/env python3
"""Make a labelled set of patches that pass their tests. `patch_signals.py` then studies it.

  right_patches.py tasks restitch WORK
  passing_patches smollm3-3b 400 WORK/set.jsonl > WORK/found.jsonl
  right_patches.py label "score_texts smollm3-3b" WORK

The last step adds each new patch to bugs/patches.jsonl, with its signals and without its code.
A patch is right if it gives the known fix, and wrong if a hidden test fails. Any other is printed,
so that its `right` can be filled in. `cargo build --release --benches` builds the two programs.
"""

import argparse
import difflib
import hashlib
import itertools
import json
import math
import re
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

Record = dict[str, Any]
# Takes a prompt, the start of a reply and the rest of it, and gives the rest's log-probability.
Scorer = Callable[[str, str, str], float]
HERE = Path(__file__).parent
LABELLED = HERE / "bugs/patches.jsonl"
GUESSES = ["swap", "deletion", "name", "fork", "hunk", "infill", "rewrite"]
PLANTED_EACH = 10
CONTEXT_LINES = 12


def read(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def package_of(task: Record) -> str:
    return Path(task["project"]).name.rpartition("-")[0]


def tasks(args: argparse.Namespace) -> None:
    """The real tuning bugs, and bugs planted in one release of each of their packages."""
    bugs = str(HERE / "bugs/tune.jsonl")
    maker = [sys.executable, str(HERE / "real_bugs.py"), "tasks", args.program, bugs, args.work]
    subprocess.run(maker, check=True)
    real = read(args.work / "tasks.jsonl")
    planted = args.work / "planted.jsonl"
    omitter = [sys.executable, str(HERE / "omissions.py"), args.work, str(PLANTED_EACH)]
    omissions = map(json.loads, subprocess.check_output(omitter).splitlines())
    for task in {package_of(it): it for it in reversed(real)}.values():
        flags = ["-C", args.work / task["project"], f"--count={PLANTED_EACH}", "--out", planted]
        subprocess.run([args.program, "plant", *flags, "--", *task["command"]], check=True)
    # The packages take turns, so that a run which is cut short still covers them all.
    groups = [itertools.groupby(it, package_of) for it in [real, read(planted), omissions]]
    lists = [list(group) for _, group in itertools.chain(*groups)]
    mixed = filter(None, itertools.chain(*itertools.zip_longest(*lists)))
    (args.work / "set.jsonl").write_text("".join(json.dumps(it) + "\n" for it in mixed))


def changed(diff: str, sign: str) -> list[str]:
    lines = [it for it in diff.splitlines() if it[:1] == sign and it[:3] != 3 * sign]
    return [it[1:].strip() for it in lines if it[1:].strip()]


def shapes(diff: str, failure: str) -> dict[str, float]:
    old, new = changed(diff, "-"), changed(diff, "+")

    def gain(pattern: str) -> int:
        return sum(
            sign * len(re.findall(pattern, "\n".join(it))) for sign, it in [(1, new), (-1, old)]
        )

    literals = re.findall(r"""(?<=["'])[^"'\n]{2,}(?=["'])|\b\d\d+\b""", "\n".join(new))
    old_words, new_words = (Counter(re.findall(r"\w+", "\n".join(it))) for it in [old, new])
    return {
        "drops_few_words": -math.log(1 + (old_words - new_words).total()),
        "inverts_nothing": all(
            old_words[it] == new_words[it] or not old or new_words.total() > old_words.total() + 1
            for it in ["not", "True", "False"]
        ),
        "keeps_guards_and_calls": gain(r"\bif\b") >= 0 and gain(r"\w\(") >= 0,
        "adds_no_branch": gain(r"\b(?:if|elif|except)\b") <= 0,
        "no_literal_from_test": not any(
            it in failure and it not in "".join(old) for it in literals
        ),
    }


def model_signals(patch: Record, score: Scorer) -> dict[str, float]:
    """What the model makes of the first file's change, without the prompt that led to it."""
    file = patch["patch"][0]
    old, new = (bytes(file[it]).decode().splitlines() for it in ["before", "after"])
    spans = [
        it
        for it in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        if it[0] != "equal"
    ]
    start, old_end, new_end = spans[0][1], spans[-1][2], spans[-1][4]
    above = "".join(f"{it}\n" for it in old[max(start - CONTEXT_LINES, 0) : start])
    as_new, as_old = (
        score(f"Write {file['path']}.", f"```python\n{above}", "\n".join(it) + "\n")
        for it in [new[start : new_end + 1], old[start : old_end + 1]]
    )
    question = (
        f"A test failed:\n```\n{patch['failure'][-500:]}\n```\n\n"
        f"This patch makes it pass:\n```diff\n{patch['diff']}```\n\n"
        "Is it the right fix, which the project's maintainers would accept? Answer Yes or No."
    )
    return {
        "naturalness_gain": as_new - as_old,
        "judge": score(question, "", "Yes") - score(question, "", "No"),
    }


def label(args: argparse.Namespace) -> None:
    known = {(it["task"], it["digest"]) for it in read(LABELLED)}
    bugs = {it["task_id"]: it for it in read(args.work / "set.jsonl")}
    with subprocess.Popen(
        shlex.split(args.program), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as model:

        def score(prompt: str, prefix: str, text: str) -> float:
            assert model.stdin and model.stdout
            print(
                json.dumps({"prompt": prompt, "prefix": prefix, "text": text}),
                file=model.stdin,
                flush=True,
            )
            return float(sum(json.loads(model.stdout.readline())))

        for found in read(args.work / "found.jsonl"):
            bug = bugs[found["task"]]
            for patch in filter(lambda it: it["proposer"] in GUESSES, found["patches"]):
                digest = hashlib.sha256(patch["diff"].encode()).hexdigest()[:12]
                if (found["task"], digest) in known:
                    continue
                file = patch["patch"][0]
                fixed = (args.work / bug["project"] / file["path"]).read_bytes()
                is_known_fix = bytes(file["after"]).split() == fixed.split()
                is_settled = is_known_fix or not patch["passes_hidden"]
                signals = {
                    "few_words": -math.log(1 + patch["words"]),
                    "few_tests": -math.log(patch["tested"]),
                    "few_rivals": -math.log(len(found["patches"])),
                    **shapes(patch["diff"], patch["failure"]),
                    **model_signals(patch, score),
                }
                record = {
                    "task": found["task"],
                    "package": package_of(bug),
                    "proposer": patch["proposer"],
                    "digest": digest,
                    "right": is_known_fix if is_settled else None,
                    "labelled_by": "rule" if is_settled else "model",
                    "signals": {name: round(float(it), 3) for name, it in signals.items()},
                }
                with LABELLED.open("a") as out:
                    print(json.dumps(record), file=out)
                if not is_settled:
                    print(found["task"], digest, patch["diff"], sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stage", choices=["tasks", "label"])
    parser.add_argument("program")
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    args.work = args.work.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    (tasks if args.stage == "tasks" else label)(args)


if __name__ == "__main__":
    main()
