#!/usr/bin/env python3
"""Time Restitch beside llama.cpp and candle-transformers, on one GGUF file, on the CPU.

Work is cut into pieces and the contestants take turns on each, so that a machine whose speed drifts
slows them all alike. Loading is never timed. Needs llama-cpp-python, compiled for this processor.

  batch          16 unrelated branches of 32 tokens on one prompt of 256, all three
  single         a prompt of 512, and one branch of 128 with nothing to copy; speed and peak memory
  prompt         a prompt of 4,096, against llama.cpp
  replay         repair branches from record_replay.sh, against llama.cpp
  forks          readings and their forks from record_forks.sh, against llama.cpp
  conversations  whole-patch conversations from record_conversations.rs, against llama.cpp
  techniques     the workload of replay, with each of Restitch's savings turned off in turn
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SWITCHES = ["--no-drafts", "--no-twins", "--no-twins --no-drafts", "--no-prefix-sharing"]
# The races that need a workload, and what records it.
RECORDERS = {
    "replay": "record_replay.sh",
    "forks": "record_forks.sh",
    "conversations": "record_conversations.rs",
    "techniques": "record_replay.sh",
}

Contestants = dict[str, list[str]]


@dataclass
class Total:
    """What one contestant spent on all pieces. Only Restitch reports rows and steps."""

    seconds: float = 0
    peak_mib: float = 0
    rows: int = 0
    steps: int = 0

    def add(self, command: list[str]) -> None:
        with tempfile.TemporaryFile() as log:
            child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
            assert child.stdout
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                log.seek(0)
                sys.exit(f"{command[0]} failed:\n{log.read().decode(errors='replace')[-2000:]}")
        result = json.loads(output)
        cost = result.get("cost", result)
        self.seconds += cost["seconds"]
        self.rows += cost.get("computed_tokens", 0)
        self.steps += cost.get("steps", 0)
        self.peak_mib = max(self.peak_mib, usage.ru_maxrss / 1024)


def race(title: str, contestants: Contestants, pieces: Iterable[str]) -> None:
    """Each command gets the path of a piece as its last word. Times are relative to the first."""
    totals = {name: Total() for name in contestants}
    for piece in pieces:
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            print(piece, file=file, flush=True)
            for name, command in contestants.items():
                totals[name].add([*command, file.name])
    first = next(iter(totals.values())).seconds
    print(title)
    for name, total in totals.items():
        counts = f"{total.rows:7} rows {total.steps:5} steps" if total.rows else ""
        ratio, peak = total.seconds / first, total.peak_mib
        print(f"  {name:24}{total.seconds:7.1f} s {ratio:6.2f}x {peak:6.0f} MiB{counts}")
    sys.stdout.flush()


def unrelated(prompt: int, branches: int, length: int, repeats: int) -> list[str]:
    """Tasks in which no id occurs twice, so there are no twins and nothing to draft from."""
    tasks = []
    for seed in range(repeats):
        ids = random.Random(seed).sample(range(100, 30_000), prompt + branches * length)
        replies = [ids[prompt + i * length :][:length] for i in range(branches)]
        tasks.append(json.dumps({"prompt": ids[:prompt], "branches": replies}))
    return tasks


def recorded(workload: Path) -> list[str]:
    """The lines of a workload, with the turns of each conversation joined into one piece."""
    pieces: list[str] = []
    for line in workload.read_text().splitlines():
        earlier = pieces.pop() + "\n" if json.loads(line).get("continues") else ""
        pieces.append(earlier + line)
    return pieces


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("race", choices=["batch", "single", "prompt", *RECORDERS])
    parser.add_argument("gguf")
    parser.add_argument("--restitch", default=str(ROOT / "target/release/restitch"))
    parser.add_argument("--earlier", help="another build of Restitch, to run beside this one")
    parser.add_argument("--candle", help="a built candle_replay, instead of `cargo bench`")
    parser.add_argument("--workload", type=Path, help="the recording for the last four races")
    parser.add_argument("--limit", type=int, help="tasks of the workload, or repeats")
    args = parser.parse_args()
    if args.race in RECORDERS and not args.workload:
        parser.error(
            f"`{args.race}` needs a --workload; benches/{RECORDERS[args.race]} records one"
        )

    def restitch(switches: str = "") -> list[str]:
        model = ["--model", args.gguf, "--device", "cpu"]
        return [args.restitch, "bench", "--json", *model, *switches.split(), "--replay"]

    llama = [sys.executable, str(ROOT / "benches/llama_replay.py"), args.gguf]
    pair = {"restitch": restitch(), "llama.cpp": llama}
    if args.earlier:
        pair["earlier"] = [args.earlier, *restitch()[1:]]
    if args.race == "batch":
        cargo = ["cargo", "bench", f"--manifest-path={ROOT}/Cargo.toml", "--bench=candle_replay"]
        candle = [args.candle] if args.candle else [*cargo, "--"]
        trio = pair | {"candle-transformers": [*candle, args.gguf]}
        race("16 branches of 32 on a prompt of 256", trio, unrelated(256, 16, 32, args.limit or 2))
    elif args.race == "single":
        race("a prompt of 512", pair, unrelated(512, 1, 1, args.limit or 3))
        race("one branch of 128", pair, unrelated(1, 1, 128, args.limit or 3))
    elif args.race == "prompt":
        race("a prompt of 4,096", pair, unrelated(4096, 1, 1, args.limit or 1))
    else:
        tasks = recorded(args.workload)[: args.limit]
        switched = {"restitch": restitch()} | {words: restitch(words) for words in SWITCHES}
        race(f"{len(tasks)} recorded tasks", switched if args.race == "techniques" else pair, tasks)


if __name__ == "__main__":
    main()
