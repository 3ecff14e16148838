#!/usr/bin/env python3
"""Time llama.cpp on the work of `restitch doctor --bench`: a prompt, then steps of several rows.

The model has CodeLlama-13b's shape, random weights, and the types of Q4_K_M, which are those of
`--quant q4_k`. It is written to a temporary file of 7.9 GB. llama.cpp spends nothing on sampling.
Needs the packages gguf and llama-cpp-python, built with CUDA.
"""

import functools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

HIDDEN, FEED_FORWARD, LAYERS, HEADS, VOCABULARY = 5120, 13824, 40, 40, 32016
PREFIX, SUFFIX, TIMED, ROWS = 1024, 64, 15, [1, 8, 32, 64, 96, 128]
Q4_K, Q6_K = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K
DICE = np.random.default_rng(0)


@functools.cache
def random_blocks(kind: Any, rows: int, columns: int) -> Any:
    """Random bytes, with small scales in their places so that no activation overflows."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = DICE.integers(0, 256, (rows, columns // weights, size), dtype=np.uint8)
    place, scales = (slice(0, 4), [6e-5, 4.5e-4]) if kind == Q4_K else (slice(-2, None), [1e-5])
    blocks[:, :, place] = np.array(scales, np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def write_model(path: Path) -> None:
    file = gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("no_vocab")
    file.add_vocab_size(VOCABULARY)
    file.add_block_count(LAYERS)
    file.add_context_length(16384)
    file.add_embedding_length(HIDDEN)
    file.add_feed_forward_length(FEED_FORWARD)
    file.add_head_count(HEADS)
    file.add_layer_norm_rms_eps(1e-5)

    def add(name: str, kind: Any, rows: int, columns: int = HIDDEN) -> None:
        file.add_tensor(f"{name}.weight", random_blocks(kind, rows, columns), raw_dtype=kind)

    add("token_embd", Q4_K, VOCABULARY)
    add("output", Q6_K, VOCABULARY)
    file.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    for layer in range(LAYERS):
        first, last = LAYERS // 8, 7 * LAYERS // 8
        sensitive = Q4_K if first <= layer < last and (layer - first) % 3 != 2 else Q6_K
        for name in ["attn_q", "attn_k", "attn_output"]:
            add(f"blk.{layer}.{name}", Q4_K, HIDDEN)
        for name in ["ffn_gate", "ffn_up"]:
            add(f"blk.{layer}.{name}", Q4_K, FEED_FORWARD)
        add(f"blk.{layer}.attn_v", sensitive, HIDDEN)
        add(f"blk.{layer}.ffn_down", sensitive, HIDDEN, FEED_FORWARD)
        for name in ["attn_norm", "ffn_norm"]:
            file.add_tensor(f"blk.{layer}.{name}.weight", np.ones(HIDDEN, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def time_rows(model: Any, rows: int) -> dict[str, float]:
    settings = llama.llama_context_default_params()
    settings.n_ctx = PREFIX + rows * (SUFFIX + TIMED)
    settings.n_batch = settings.n_ubatch = PREFIX + SUFFIX
    settings.n_seq_max, settings.kv_unified = rows, True
    context = llama.llama_init_from_model(model, settings)
    batch, memory = llama.llama_batch_init(settings.n_batch, 0, 1), llama.llama_get_memory(context)

    def milliseconds(places: list[tuple[int, int]], outputs: int) -> float:
        """Decodes a token at each (position, sequence), with logits for the last few."""
        batch.n_tokens = len(places)
        for i, place in enumerate(places):
            batch.pos[i], batch.seq_id[i][0] = place
            batch.token[i], batch.n_seq_id[i] = int(DICE.integers(VOCABULARY)), 1
            batch.logits[i] = i >= len(places) - outputs
        start = time.perf_counter()
        if llama.llama_decode(context, batch):
            raise SystemExit("llama.cpp could not decode a batch")
        llama.llama_synchronize(context)
        return 1e3 * (time.perf_counter() - start)

    prompts = []
    for _ in range(4):
        llama.llama_memory_clear(memory, False)
        prompts.append(milliseconds([(at, 0) for at in range(PREFIX + SUFFIX)], 1))
    llama.llama_memory_seq_rm(memory, 0, PREFIX, -1)
    for sequence in range(1, rows):
        llama.llama_memory_seq_cp(memory, 0, sequence, -1, -1)
    steps = [
        milliseconds([(at, sequence) for sequence in range(rows)], rows)
        for at in range(PREFIX, PREFIX + SUFFIX + TIMED // 2)
    ]
    llama.llama_batch_free(batch)
    llama.llama_free(context)
    prompt_ms, step_ms = statistics.median(prompts[1:]), statistics.median(steps[-TIMED:])
    return {"rows": rows, "step_ms": step_ms, "prompt_ms": prompt_ms}


def main() -> None:
    llama.llama_backend_init()
    if not llama.llama_supports_gpu_offload():
        raise SystemExit("this llama.cpp has no GPU backend; build it with -DGGML_CUDA=ON")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_model(path)
        settings = llama.llama_model_default_params()
        settings.n_gpu_layers = LAYERS + 1
        model = llama.llama_model_load_from_file(bytes(path), settings)
        for rows in ROWS:
            print(json.dumps(time_rows(model, rows)), flush=True)


if __name__ == "__main__":
    main()
