#!/usr/bin/env python3
"""Time llama.cpp on a recorded workload, as `restitch export --format replay` writes it.

Each prompt is read once. Its branches, or its forks, then share as much of its KV cache as they
can, and decode as one batch. A later turn of a conversation keeps the KV cache of the reply that it
follows. Nothing is spent on sampling or on log-probabilities.

Install llama-cpp-python with pip, which compiles it for this processor. The build of conda-forge
does not use AVX2, and decodes batches three times more slowly.
LLAMA_FLASH_ATTENTION may be 0 or 1, to override its choice of attention.
Usage: llama_replay.py MODEL.gguf WORKLOAD
"""

import json
import os
import sys
import time
from itertools import takewhile
from pathlib import Path
from typing import Any

import llama_cpp as llama

# A token, its position, its sequence, and whether its logits are wanted.
Row = tuple[int, int, int, bool]


def replies(task: dict[str, Any]) -> list[tuple[int, list[int]]]:
    """For each branch and fork: how many of the prompt's ids it shares, and the ids after those."""
    branches = [(len(task["prompt"]), ids) for ids in task.get("branches", [])]
    return branches + [(it["at"], [it["token"], *it["ids"]]) for it in task.get("forks", [])]


def reusable(task: dict[str, Any], earlier: dict[str, Any]) -> tuple[int, int]:
    """How many of a prompt's ids the `earlier` task left in the cache, and in which sequence."""
    found = [(0, 0)]
    for sequence, (shared, ids) in enumerate(replies(earlier) if task.get("continues") else [], 1):
        pairs = zip(task["prompt"][:-1], earlier["prompt"][:shared] + ids[:-1])
        found.append((len(list(takewhile(lambda it: it[0] == it[1], pairs))), sequence))
    return max(found)


def steps(task: dict[str, Any], cached: int) -> list[list[Row]]:
    """The batch that reads the prompt, and then one for each step of the replies.

    A reply's last id needs no row, since nothing follows it. Nor does the prompt's, unless a branch
    does. The prompt has logits where the search read log-probabilities, and before the branches.
    """
    prompt = task["prompt"] if task.get("branches") else task["prompt"][:-1]
    first_logits = len(task["prompt"]) - task.get("read", 0) - 1
    batches = [[(token, at, 0, at >= first_logits) for at, token in enumerate(prompt)][cached:]]
    for sequence, (shared, ids) in enumerate(replies(task), 1):
        for step, token in enumerate(ids[:-1], 1):
            if step == len(batches):
                batches.append([])
            batches[step].append((token, shared + step - 1, sequence, True))
    return batches


def main() -> None:
    gguf, workload = sys.argv[1:]
    tasks = [json.loads(line) for line in Path(workload).read_text().splitlines()]
    reuses = [(0, 0), *map(reusable, tasks[1:], tasks)]
    plans = [steps(task, cached) for task, (cached, _) in zip(tasks, reuses)]
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(gguf.encode(), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = max(
        cached + sum(map(len, plan)) for plan, (cached, _) in zip(plans, reuses)
    )
    settings.n_seq_max = 1 + max(len(replies(task)) for task in tasks)
    settings.kv_unified = True
    settings.flash_attn_type = int(os.environ.get("LLAMA_FLASH_ATTENTION", -1))
    settings.n_threads = settings.n_threads_batch = os.cpu_count()
    context = llama.llama_init_from_model(model, settings)
    batch, memory = llama.llama_batch_init(settings.n_batch, 0, 1), llama.llama_get_memory(context)

    def decode(rows: list[Row]) -> None:
        batch.n_tokens = len(rows)
        for i, row in enumerate(rows):
            batch.token[i], batch.pos[i], batch.seq_id[i][0], batch.logits[i] = row
            batch.n_seq_id[i] = 1
        if llama.llama_decode(context, batch):
            sys.exit("llama.cpp could not decode a batch")
        llama.llama_synchronize(context)

    start = time.perf_counter()
    for task, (reading, *rest), (cached, kept) in zip(tasks, plans, reuses):
        if cached:
            llama.llama_memory_seq_keep(memory, kept)
            llama.llama_memory_seq_cp(memory, kept, 0, 0, cached)
            llama.llama_memory_seq_keep(memory, 0)
        else:
            llama.llama_memory_clear(memory, False)
        decode(reading)
        for sequence, (shared, _) in enumerate(replies(task), 1):
            llama.llama_memory_seq_cp(memory, 0, sequence, 0, shared)
        for rows in rest:
            decode(rows)
    print(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
