"""Asks transformers and llama.cpp what tests/it/model/families.rs expects of each model family.

Usage: families.py logits|chats MODEL_FILES LLAMA_CPP_SOURCES OUT
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

from transformers import PreTrainedTokenizerFast

QUESTION, FILES, SOURCES, OUT = sys.argv[1], *map(Path, sys.argv[2:])
DEEPSEEK, CODELLAMA = "deepseek-coder-6.7b-instruct", "codellama-13b-instruct"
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
CHAT = [
    ("user", "Pourquoi déjà?\n```python\ndef f(x):\n\treturn  x ** 2  # 12345 ☕\n```"),
    ("assistant", "Ça va:\n\n    f(3) == 9"),
    ("user", "And in Rust?"),
    ("assistant", "```rust\nfn f(x: i32) -> i32 { x * x }\n```"),
    ("user", "谢谢, naïve friend."),
]


def convert(folder, *flags):
    """llama.cpp's converter, told which tokenizer every one of these models has."""
    sys.path.insert(0, str(SOURCES))
    from conversion.base import TextModel

    TextModel.get_vocab_base_pre = lambda *_: "deepseek-coder"
    sys.argv = ["convert", str(folder), "--outtype", "f32", "--outfile", f"{folder}.gguf", *flags]
    runpy.run_path(str(SOURCES / "convert_hf_to_gguf.py"), run_name="__main__")
    return min(OUT.glob(f"{folder.name}*.gguf"))


def logits():
    """Each real config at a small size, with random weights, norms and biases."""
    import llama_cpp
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    ids = torch.randint(32000, (1, 70))
    for name in FAMILIES:
        folder = OUT / name
        config = json.loads((FILES / name / "config.json").read_text()) | SMALL
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config)).float().eval()
        with torch.no_grad():
            for weights in model.parameters():
                weights.normal_(*((1, 0.3) if weights.dim() == 1 else (0, 0.08)))
            expected = model(ids).logits[0, -1].tolist()
        model.save_pretrained(folder)
        for file in ["tokenizer.json", "tokenizer_config.json"]:
            shutil.copyfile(FILES / DEEPSEEK / file, folder / file)
        yield str(folder), ids[0].tolist(), expected

        gguf = str(convert(folder, *(["--split-max-tensors", "9"] if "qwen2" in name else [])))
        peer = llama_cpp.Llama(gguf, n_ctx=128, logits_all=True, verbose=False)
        peer.eval(ids[0].tolist())
        yield gguf, ids[0].tolist(), peer.scores[ids.shape[1] - 1].tolist()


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


answers = list(logits() if QUESTION == "logits" else chats())
(OUT / "answers.json").write_text(json.dumps(answers))
