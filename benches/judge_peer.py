"""Times `restitch score` beside the human-eval package, and compares their verdicts.

Usage: python benches/judge_peer.py RESTITCH DATA_DIR [COPIES]

The samples are CodeLlama-34b's HumanEval programs, COPIES times each. Both tools get a worker for
each core and human-eval's three seconds, and are timed as whole commands. Then every core is kept
busy and restitch scores the samples again. Needs `pip install human-eval`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
SECONDS = 3

PEER = f"""
import sys
from human_eval.evaluation import evaluate_functional_correctness
evaluate_functional_correctness(sys.argv[2], [1], {CORES}, {SECONDS}, sys.argv[1])
"""


def timed(command: list[str]) -> tuple[float, str]:
    started = time.perf_counter()
    stdout = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, stdout


def passes(lines: str) -> list[bool]:
    return [json.loads(line)["passed"] for line in lines.splitlines()]


def write_samples(programs: Path, copies: int, to: Path) -> None:
    """A whole program is a valid completion too: it defines the function a second time."""
    rows = [json.loads(line) for line in programs.read_text().splitlines()]
    samples = [{"task_id": row["task_id"], "completion": "\n" + row["solution"]} for row in rows]
    to.write_text("".join(json.dumps(sample) + "\n" for sample in samples * copies))


def while_busy(command: list[str]) -> str:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CORES)]
    try:
        return timed(command)[1]
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def main(restitch: str, data: str, copies: str = "10") -> int:
    tasks = f"{data}/humaneval/HumanEval.jsonl.gz"
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "samples.jsonl")
        write_samples(Path(data, "codellama-34b-samples/humaneval.jsonl"), int(copies), samples)
        score = [restitch, "score", tasks, str(samples), "--json", f"--timeout={SECONDS}"]
        our_seconds, ours = timed(score)
        peer_seconds, _ = timed([sys.executable, "-c", PEER, tasks, str(samples)])
        theirs = passes(Path(f"{samples}_results.jsonl").read_text())
        busy = while_busy(score)
    print(f"{len(theirs)} samples on {CORES} cores, of which {sum(theirs)} pass")
    print(f"restitch {our_seconds:.2f} s, human-eval {peer_seconds:.2f} s")
    print(f"ratio {peer_seconds / our_seconds:.1f}")
    print(f"same verdicts as human-eval: {passes(ours) == theirs}")
    print(f"same verdicts with every core busy: {passes(busy) == theirs}")
    return 0 if passes(ours) == passes(busy) == theirs else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
