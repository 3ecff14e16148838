#!/usr/bin/env python3
"""Load a random checkpoint of CodeLlama-13b's true shape at 4 bits on the CPU, twice.

Writes 26 GB of bf16 in three shards, and 8 GB of quantised cache, to a temporary folder in WORK.
Usage: benches/large_model.py RESTITCH MODEL_FILES WORK
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def shapes(config: dict[str, int]) -> dict[str, list[int]]:
    hidden, wide = config["hidden_size"], config["intermediate_size"]
    table = [config["vocab_size"], hidden]
    layer = {f"self_attn.{part}_proj": [hidden, hidden] for part in "qkvo"}
    layer |= {"mlp.gate_proj": [wide, hidden], "mlp.up_proj": [wide, hidden]}
    layer |= {"mlp.down_proj": [hidden, wide]}
    layer |= {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    found = {"model.embed_tokens": table, "model.norm": [hidden], "lm_head": table}
    for index in range(config["num_hidden_layers"]):
        found |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in found.items()}


def write_shard(path: Path, tensors: dict[str, list[int]]) -> None:
    """Every tensor repeats one block of noise, since drawing 13 billion numbers takes minutes."""
    noise = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float32)
    noise_bf16 = (noise.view(np.uint32) >> 16).astype(np.uint16)
    header, end = {}, 0
    for name, shape in tensors.items():
        start, end = end, end + 2 * int(np.prod(shape))
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in tensors.values():
            np.resize(noise_bf16, shape).tofile(file)


def main(restitch: str, model_files: str, work: str) -> None:
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder, real = Path(name), Path(model_files)
        for file in ["config.json", "tokenizer_config.json"]:
            shutil.copy(real / "codellama-13b-instruct" / file, folder)
        shutil.copy(real / "codellama-13b-python-finetune/tokenizer.json", folder)
        tensors = list(shapes(json.loads((folder / "config.json").read_text())).items())
        index: dict[str, str] = {}
        for shard in range(3):
            file = f"model-{shard + 1:05}-of-00003.safetensors"
            write_shard(folder / file, dict(tensors[shard::3]))
            index |= {tensor: file for tensor, _ in tensors[shard::3]}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))

        flags = ["--model", name, "--device=cpu", "--quant=q4_k", "--max-tokens=8", "--json"]
        for load in ["first", "second"]:
            start, variables = time.monotonic(), os.environ | {"XDG_CACHE_HOME": name}
            child = subprocess.Popen([restitch, "generate", "Hello", *flags], env=variables)
            _, status, usage = os.wait4(child.pid, 0)
            seconds, peak = time.monotonic() - start, usage.ru_maxrss / 2**20
            print(f"{load}: status {status}, {seconds:.0f} s, peak {peak:.1f} GiB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
