#!/usr/bin/env python3
"""Check and time Restitch on this machine's card, in at most ten minutes, and write one table.

It runs from the archive that pack.sh makes. It needs the NVIDIA driver, cuBLAS and Python 3.9, and
downloads nothing. It uses compute-sanitizer and llama-cpp-python too, where they are installed.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import random_model

HERE = Path(__file__).resolve().parent
RESTITCH, TESTS = str(HERE / "restitch"), str(HERE / "tests")


class Row(NamedTuple):
    what: str
    result: str
    detail: str


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def json(self) -> list[Any]:
        return [json.loads(line) for line in self.out.splitlines()]

    def last_line(self) -> str:
        return (self.err.strip() or self.out.strip()).rpartition("\n")[2]


def verdict(passed: bool) -> str:
    return "ok" if passed else "FAIL"


class Card:
    """Each stage is a method that yields rows of the table."""

    def __init__(self, work: Path, log: Path, seconds: float) -> None:
        self.work, self.log, self.deadline = work, log, time.monotonic() + seconds
        # The user's own caches and settings are neither read nor changed.
        homes = dict.fromkeys(["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(work))
        self.variables = os.environ | homes | {"CARGO_BIN_EXE_restitch": RESTITCH}

    def run(self, *command: str) -> Finished:
        """Runs a command until the deadline at most, and adds all that it prints to the log."""
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            command, env=self.variables, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )
        try:
            out, err = child.communicate(timeout=max(self.deadline - time.monotonic(), 0))
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(child.pid, signal.SIGKILL)
            raise
        with self.log.open("a") as log:
            log.write(f"$ {' '.join(command)}\n{out}{err}exit status {child.returncode}\n\n")
        return Finished(child.returncode, out, err)

    def doctor(self) -> Iterator[Row]:
        done = self.run(RESTITCH, "doctor", "--device=cuda", "--bench", "--json")
        for check in done.json():
            is_of_card = check["name"] in ["device", "memory", "speed", "ceilings", "bf16", "q4_k"]
            if is_of_card or check["status"] == "fail":
                yield Row(check["name"], check["status"].replace("fail", "FAIL"), check["detail"])
        if done.status > 1 or done.status < 0:
            yield Row("doctor", "FAIL", done.last_line())

    def llama(self) -> Iterator[Row]:
        if not all(map(importlib.util.find_spec, ["llama_cpp", "gguf"])):
            yield Row("llama.cpp", "not run", "install gguf, and llama-cpp-python with CUDA")
            return
        done = self.run(sys.executable, str(HERE / "llama_steps.py"))
        if done.status:
            yield Row("llama.cpp", "FAIL", done.last_line())
            return
        prompt_ms = min(timing["prompt_ms"] for timing in done.json())
        yield Row("llama.cpp", "ok", f"a prompt of 1088 tokens takes {prompt_ms:.1f} ms")
        for timing in done.json():
            yield Row("llama.cpp", "ok", "rows {rows:4}  step {step_ms:8.2f} ms".format(**timing))

    def tests(self) -> Iterator[Row]:
        # The test of running out of memory compiles the emulator, from sources that are not here.
        done = self.run(TESTS, "cuda::", "--skip=running_out_of_memory")
        counts = re.search(r"[1-9]\d* passed; \d+ failed", done.out)
        passed = done.status == 0 and counts is not None
        yield Row("tests", verdict(passed), counts[0] if counts else done.last_line())

    def fix(self) -> Iterator[Row]:
        """A random model repairs nothing. What counts is that the search uses the card and ends."""
        random_model.write(self.work / "model")
        project = shutil.copytree(HERE / "median", self.work / "median")
        flags = [f"--model={self.work / 'model'}", "--device=cuda", "--quant=q4_k", "--budget=400"]
        tests = [sys.executable, "-m", "unittest"]
        done = self.run(RESTITCH, "fix", "-C", str(project), *flags, "--json", "--", *tests)
        if done.status not in [0, 1]:
            yield Row("fix", "FAIL", done.last_line())
            return
        [report] = done.json()
        detail = "{generated_tokens} tokens in {steps} steps and {seconds:.1f} s"
        detail = f"{report['status']}; {detail.format(**report['cost'])}"
        yield Row("fix", verdict(report["cost"]["steps"] > 0), detail)

    def sanitizer(self) -> Iterator[Row]:
        if not shutil.which("compute-sanitizer"):
            yield Row("sanitizer", "not run", "put the CUDA toolkit's compute-sanitizer on PATH")
            return
        for tool in ["memcheck", "synccheck", "racecheck"]:
            flags = [f"--tool={tool}", "--error-exitcode=1"]
            done = self.run("compute-sanitizer", *flags, TESTS, "cuda::every_kernel_matches")
            yield Row(tool, verdict(done.status == 0), done.last_line().strip("= "))


STAGES = ["doctor", "llama", "tests", "fix", "sanitizer"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--seconds", type=float, default=590, help="the limit for all stages")
    parser.add_argument("--out", type=Path, default=Path(), help="where card.md and card.log go")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    log, rows = args.out / "card.log", []
    log.write_text("")

    with (args.out / "card.md").open("w") as table, tempfile.TemporaryDirectory() as work:

        def add(row: Row) -> None:
            rows.append(row)
            line = "| " + " | ".join(" ".join(it.split()).replace("|", "\\|") for it in row) + " |"
            for file in [table, sys.stdout]:
                print(line, file=file, flush=True)

        add(Row("What", "Result", "Detail"))
        add(Row("---", "---", "---"))
        add(Row("commit", "", (HERE / "commit").read_text()))
        card = Card(Path(work), log, args.seconds)
        if shutil.which("nvidia-smi"):
            facts = "--query-gpu=name,driver_version,power.limit"
            add(Row("card", "", card.run("nvidia-smi", facts, "--format=csv,noheader").out))
        for stage in args.stages:
            start = time.monotonic()
            try:
                for row in getattr(card, stage)():
                    add(row)
            except subprocess.TimeoutExpired:
                add(Row(stage, "FAIL", "the time ran out; raise --seconds, or name fewer --stages"))
            print(f"{stage} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    sys.exit(any(row.result == "FAIL" for row in rows))


if __name__ == "__main__":
    main()
