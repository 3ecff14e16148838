"""Asks transformers and llama.cpp what tests/it/model/families.rs expects of each model family.

Usage: families.py logits|chats|codebooks|greedy|infills MODEL_FILES LLAMA_CPP_SOURCES OUT
"""

import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from array import array
from pathlib import Path
from unittest import mock

from transformers import PreTrainedTokenizerFast

QUESTION, FILES, SOURCES, OUT = sys.argv[1], *map(Path, sys.argv[2:])
DEEPSEEK, CODELLAMA = "deepseek-coder-6.7b-instruct", "codellama-13b-instruct"
DENSE_GRANITE = "ibm-granite/granite-3.3-2b-instruct"
FAMILIES = [CODELLAMA, DEEPSEEK, "llama-3.1-8b", "mistral-7b-v0.3", "qwen2.5-3b", "qwen3-0.6b"]
SMALL = {
    "vocab_size": 32256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 32013,
    "eos_token_id": 32021,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
HYBRID = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "mtp_num_hidden_layers": 0,
}
MORE = {
    "qwen3-30b-a3b": EXPERTS,
    "qwen3.5-27b": HYBRID,
    "qwen3.5-35b-a3b": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 96},
}
UNLISTED = {
    "smollm3": {"model_type": "smollm3", "no_rope_layer_interval": 2, "pad_token_id": None},
    "granite": {
        "model_type": "granitemoe",
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "attention_multiplier": 0.05,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "logits_scaling": 6.0,
    },
}
QUESTIONS = [
    "Write a Python function that reverses a string.",
    "What is wrong with `for i in range(len(xs) + 1): print(xs[i])`?",
    "Write binary search in Rust.",
    "Explain what a mutex is.",
    "Give a regular expression for a date like 2024-03-09.",
    "Wie sortiere ich eine Liste in Python?",
    "What is 17 times 23?",
    "Write an SQL query that counts orders by customer.",
    "Why does 0.1 + 0.2 differ from 0.3?",
    "Turn `var f = function(x) { return x * 2 }` into an arrow function.",
]
CHAT = [
    ("user", "Pourquoi déjà?\n```python\ndef f(x):\n\treturn  x ** 2  # 12345 ☕\n```"),
    ("assistant", "Ça va:\n\n    f(3) == 9"),
    ("user", "And in Rust?"),
    ("assistant", "```rust\nfn f(x: i32) -> i32 { x * x }\n```"),
    ("user", "谢谢, naïve friend."),
]


def convert(folder, *flags, fused=False):
    """llama.cpp's converter, told which tokenizer every one of these models has.

    Only its newest versions fuse a recurrent layer's projections, or can run them so.
    """
    sys.path.insert(0, str(SOURCES))
    from conversion.base import TextModel
    from conversion.qwen import Qwen3_5TextModel

    TextModel.get_vocab_base_pre = lambda *_: "deepseek-coder"
    stem = folder.name + ("-fused" if fused else "-apart")
    sys.argv = [
        "convert",
        str(folder),
        "--outtype",
        "f32",
        "--outfile",
        f"{OUT / stem}.gguf",
        *flags,
    ]
    fusions = Qwen3_5TextModel._SHARED_INPUT_MERGES if fused else ()
    with mock.patch.object(Qwen3_5TextModel, "_SHARED_INPUT_MERGES", fusions):
        runpy.run_path(str(SOURCES / "convert_hf_to_gguf.py"), run_name="__main__")
    return str(min(OUT.glob(f"{stem}*.gguf")))


def ask_llama_cpp(gguf):
    """Its ids for a text of about 200 tokens, and its logits after them."""
    text = " ".join(str(number**3) for number in range(42))
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-c", "512", "-fa", "off", "--save-logits", "--logits-output-dir", folder]
        subprocess.run(
            ["llama-debug", "-m", gguf, "-p", text, *flags], check=True, capture_output=True
        )
        [ids] = Path(folder).glob("*-tokens.bin")
        found = ids.with_name(ids.name.replace("-tokens", ""))
        return array("i", ids.read_bytes()).tolist(), array("f", found.read_bytes()).tolist()


def small_model(name):
    """A model that can also see keeps a small vision tower, as its files have one."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    config = UNLISTED.get(name) or json.loads((FILES / name / "config.json").read_text())
    config.get("text_config", config).update(SMALL | MORE.get(name, {}))
    if "vision_config" not in config:
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    config["vision_config"] |= {"depth": 1, "hidden_size": 32, "out_hidden_size": 128}
    return AutoModelForImageTextToText.from_config(AutoConfig.for_model(**config))


def logits():
    """Each real config at a small size, with random weights, norms and biases."""
    import torch

    torch.manual_seed(0)
    ids = torch.randint(32000, (1, 230))
    for name in [*FAMILIES, *MORE, *UNLISTED]:
        folder = OUT / name
        model = small_model(name).float().eval()
        with torch.no_grad():
            for label, weights in model.named_parameters():
                weights.normal_(*((1, 0.3) if weights.dim() == 1 else (0, 0.08)))
                if label.endswith("A_log"):
                    weights.uniform_(-7, 0)
            expected = model(ids).logits[0, -1].tolist()
        model.save_pretrained(folder)
        for file in ["tokenizer.json", "tokenizer_config.json"]:
            shutil.copyfile(FILES / DEEPSEEK / file, folder / file)
        yield str(folder), ids[0].tolist(), expected

        if name == "qwen3.5-27b":
            yield convert(folder, "--no-mtp", fused=True), ids[0].tolist(), expected
        flags = {"qwen2.5-3b": ["--split-max-tensors", "9"]}.get(name, [])
        gguf = convert(folder, *flags, *(["--no-mtp"] if "qwen3.5" in name else []))
        yield gguf, *ask_llama_cpp(gguf)


def chats():
    """A template whose own tokenizer we lack gets a real one, with its control tokens added."""
    for name in FAMILIES:
        settings = json.loads((FILES / name / "tokenizer_config.json").read_text())
        pieces = name in [CODELLAMA, "mistral-7b-v0.3"]
        source = FILES / ("codellama-13b-python-finetune" if pieces else DEEPSEEK)
        ends = {key: settings.get(key) for key in ["bos_token", "eos_token"]}
        ends = {key: it["content"] if isinstance(it, dict) else it for key, it in ends.items()}
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"), **ends)
        controls = ["<|im_start|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
        template = settings["chat_template"]
        tokenizer.add_tokens([it for it in controls if it in template], special_tokens=True)
        folder = OUT / name
        folder.mkdir()
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
        shutil.copyfile(FILES / name / "tokenizer_config.json", folder / "tokenizer_config.json")
        for turns in [CHAT, [("system", "Be brief."), *CHAT]]:
            messages = [{"role": role, "content": content} for role, content in turns]
            encoded = tokenizer.apply_chat_template(
                messages, chat_template=template, add_generation_prompt=True, return_dict=True
            )
            yield str(folder), turns, encoded["input_ids"]


def codebooks():
    """Random blocks of each type that candle lacks, and what GGML makes of them."""
    sys.path.insert(0, str(SOURCES / "gguf-py"))
    import gguf
    import numpy as np

    for name in ["IQ3_S", "IQ4_NL", "IQ4_XS"]:
        kind = gguf.GGMLQuantizationType[name]
        size = (200, gguf.GGML_QUANT_SIZES[kind][1])
        blocks = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
        blocks[:, 1] = 0x10
        yield int(kind), blocks.ravel().tolist(), gguf.dequantize(blocks, kind).ravel().tolist()


def greedy():
    yield from greedy_of("ibm-granite/granite-3.1-1b-a400m-instruct", QUESTIONS)
    yield from greedy_of(DENSE_GRANITE, QUESTIONS[:3])


def greedy_of(repository, questions):
    """A model's own weights in f32, and up to 24 tokens for each question."""
    import torch
    from huggingface_hub import snapshot_download
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = snapshot_download(repository)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for question in questions:
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": question},
        ]
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True
        )["input_ids"]
        ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=24)
        yield folder, question, prompt, ids[0, len(prompt) :].tolist()


def infills():
    """Each family's prompt with a hole, made in the way that its makers show."""
    from huggingface_hub import snapshot_download

    holes = [
        ("def f(a):\n   ", "\n    return b\n"),
        ("x = g(", ", 'é')\n"),
        ("  # ∑\r\n\tif a", " and b:\r\n"),
        ("fn main() {\n", "}"),
    ]
    granite = snapshot_download(DENSE_GRANITE, allow_patterns=["*.json", "*.txt"])
    codellama = FILES / "codellama-13b-python-finetune"
    first, second, third = (
        PreTrainedTokenizerFast.from_pretrained(it) for it in [granite, FILES / DEEPSEEK, codellama]
    )
    for prefix, suffix in holes:
        ids = first.encode(f"<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>")
        yield granite, prefix, suffix, ids
        # Its tokenizer_config.json asks for a BOS token, which this class does not add.
        text = f"{second.bos_token}<｜fim▁begin｜>{prefix}<｜fim▁hole｜>{suffix}<｜fim▁end｜>"
        yield str(FILES / DEEPSEEK), prefix, suffix, second.encode(text, add_special_tokens=False)
        # Meta's own code drops the space that SentencePiece puts before the suffix, in this way.
        before, after = (
            third.encode(it, add_special_tokens=False) for it in [prefix, f"☺{suffix}"]
        )
        ids = [1, 32000, *before, 32002, *after[2:], 32001]
        yield str(codellama), prefix, suffix, ids


askers = {it.__name__: it for it in [logits, chats, codebooks, greedy, infills]}
answers = list(askers[QUESTION]())
(OUT / "answers.json").write_text(json.dumps(answers))
