#!/usr/bin/env python3
"""Time each command on a small and a large input, with the machine idle and with one core busy.

The model of `fix` is the scripted server of SHARED/tools/fix_cases.py, which gives the right patch
at once. The other models must have been used before, so that they are downloaded and quantised.
Needs unearth, pytest, mpmath and hypothesis.

  commands.py restitch SHARED [COMMAND]...
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from command_inputs import PACKAGES, write_run, write_samples


@dataclass
class Job:
    """A command to time. It has succeeded once it prints `expected` and exits with 0."""

    words: list[Any]
    expected: str = ""
    stdin: str = ""


@dataclass
class Inputs:
    """Makes the job of each command. It is made again for each timing, so no run helps another."""

    restitch: Path
    shared: Path
    work: Path
    stack: ExitStack

    def by_hand(self, name: str) -> Job:
        self.project(name, False)
        return Job(PACKAGES[name].command(), "passed")

    def project(self, name: str, has_bug: bool) -> list[str]:
        """Runs the tests once, as a user would have, and returns the words that have them run."""
        package = PACKAGES[name]
        package.unpack(self.work, has_bug)
        subprocess.run(package.command(), cwd=self.work, capture_output=True, check=False)
        return ["--work-dir", f"{self.work}.tests", "--", *package.command()]

    def server(self, name: str) -> list[str]:
        package = PACKAGES[name]
        files = {package.file: (self.work / package.file).read_text()}
        case = {"files": files, "right": [[package.file, package.wrong, package.right]]}
        serve = importlib.import_module("fix_cases").serve
        return ["--server", self.stack.enter_context(serve(case))]

    def fix(self, name: str) -> Job:
        tests = self.project(name, True)
        return Job([self.restitch, "fix", *self.server(name), *tests], PACKAGES[name].right)

    def verify(self, name: str) -> Job:
        words = [self.restitch, "verify", "--json", "-", *self.project(name, True)]
        return Job(words, '"verified"', PACKAGES[name].diff(self.work))

    def mcp(self, name: str) -> Job:
        flags = self.project(name, True)[:2] + self.server(name)
        client = {"name": "commands.py", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        call = {"name": "fix", "arguments": {"command": PACKAGES[name].command(), "wait": 600}}
        messages: list[dict[str, Any]] = [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ]
        lines = "".join(json.dumps({"jsonrpc": "2.0", **it}) + "\n" for it in messages)
        return Job([self.restitch, "mcp", self.work, *flags], PACKAGES[name].right, lines)

    def plant(self, name: str) -> Job:
        flags = ["--count=5", f"--out={self.work}.jsonl", PACKAGES[name].file]
        return Job([self.restitch, "plant", *flags, *self.project(name, False)])

    def tasks(self) -> Path:
        return self.shared / "data/humanevalpack/python.jsonl"

    def eval(self, tasks: int) -> Job:
        flags = ["--buggy", "--strategy=forks", "--budget=100", "--timeout=1", f"--limit={tasks}"]
        return Job(
            [self.restitch, "eval", self.tasks(), "--run=run", "--model=smollm2-135m", *flags]
        )

    def score(self, samples: int) -> Job:
        file = write_samples(samples, self.tasks(), self.work / "samples")
        return Job([self.restitch, "score", self.tasks(), file, "--json"])

    def report(self, attempts: int) -> Job:
        run = write_run(attempts, self.work / "run")
        return Job([self.restitch, "report", run, "--html=page.html"])

    def generate(self, branches: int) -> Job:
        prompt = "Write a short poem about a subject of your choice."
        flags = ["--model=smollm2-135m", "--max-tokens=32", "--temperature=1", f"-n{branches}"]
        return Job([self.restitch, "generate", prompt, *flags])

    def load(self, model: str) -> Job:
        return Job([self.restitch, "generate", "a", "--raw", "--max-tokens=1", f"--model={model}"])


SIZES: dict[Callable[[Inputs, Any], Job], list[Any]] = {
    Inputs.by_hand: list(PACKAGES),
    Inputs.fix: list(PACKAGES),
    Inputs.verify: list(PACKAGES),
    Inputs.mcp: list(PACKAGES),
    Inputs.plant: list(PACKAGES),
    Inputs.eval: [1, 10],
    Inputs.score: [100, 10_000],
    Inputs.report: [500, 500_000],
    Inputs.generate: [1, 300],
    Inputs.load: ["smollm2-135m", "smollm3-3b"],
}


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
        try:
            yield
        finally:
            process.kill()


def timed(job: Job, folder: Path) -> tuple[float, float]:
    """Returns the seconds and the peak memory in MiB."""
    start, pipe = time.monotonic(), subprocess.PIPE
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            job.words, cwd=folder, stdin=pipe, stdout=pipe, stderr=log, text=True
        )
        assert child.stdin and child.stdout
        print(job.stdin, end="", file=child.stdin, flush=True)
        # `mcp` cancels its work once its input ends, so that waits for the answer to the call.
        lines = [child.stdout.readline() for _ in range(2 * (job.words[1] == "mcp"))]
        child.stdin.close()
        output = "".join([*lines, *child.stdout])
        _, status, usage = os.wait4(child.pid, 0)
        if status or job.expected not in output:
            log.seek(0)
            sys.exit(f"{job.words} failed:\n{output}\n{log.read()}")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("restitch", type=Path)
    parser.add_argument("shared", type=Path)
    parser.add_argument("commands", nargs="*")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.path.append(str(args.shared / "tools"))

    def measure(
        make: Callable[[Inputs, Any], Job], size: Any, is_busy: bool
    ) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            work = Path(folder) / "work"
            work.mkdir()
            job = make(Inputs(args.restitch.resolve(), args.shared.resolve(), work, stack), size)
            if is_busy:
                stack.enter_context(busy_core())
            return timed(job, work)

    print("| Command | Input | Idle | One core busy | Peak memory |\n|---|---|---|---|---|")
    for make, sizes in SIZES.items():
        for size in sizes if make.__name__ in (args.commands or [make.__name__]) else []:
            (idle, peak), (busy, _) = measure(make, size, False), measure(make, size, True)
            cells = f"{idle:.2f} s | {busy:.2f} s | {peak:,.0f} MiB"
            print(f"| {make.__name__} | {size} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
