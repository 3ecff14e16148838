"""Write a small Llama with random weights and a byte tokenizer, with the standard library alone."""

import json
import math
import random
from pathlib import Path

HIDDEN, FEED_FORWARD, LAYERS, VOCABULARY = 256, 512, 2, 258
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def shapes() -> dict[str, list[int]]:
    table, wide = [VOCABULARY, HIDDEN], [FEED_FORWARD, HIDDEN]
    layer = {f"self_attn.{part}_proj": [HIDDEN, HIDDEN] for part in "qkvo"}
    layer |= {"mlp.gate_proj": wide, "mlp.up_proj": wide, "mlp.down_proj": wide[::-1]}
    layer |= {"input_layernorm": [HIDDEN], "post_attention_layernorm": [HIDDEN]}
    found = {"model.embed_tokens": table, "model.norm": [HIDDEN], "lm_head": table}
    for index in range(LAYERS):
        found |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in found.items()}


def safetensors() -> bytes:
    """Norms are 1. Every other weight is a bf16 of either sign, between 1/32 and 1/8 in size."""
    header, data, dice = {}, bytearray(), random.Random(0)
    for name, shape in shapes().items():
        start = len(data)
        for _ in range(math.prod(shape)):
            bits = 0x3F80 if len(shape) == 1 else 0x3D00 | dice.getrandbits(16) & 0x80FF
            data += bits.to_bytes(2, "little")
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def tokenizer() -> dict[str, object]:
    # A byte-level vocabulary writes each visible byte as itself, and the other 68 from U+0100 on.
    codes = [*range(33, 127), *range(161, 173), *range(174, 256 + 68)]
    tokens = [*map(chr, codes), "<s>", "</s>"]
    flags = dict.fromkeys(["normalized", "lstrip", "rstrip", "single_word"], False)
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "model": {"type": "BPE", "vocab": {it: i for i, it in enumerate(tokens)}, "merges": []},
        "added_tokens": [
            {"id": i, "content": tokens[i], "special": True, **flags} for i in (256, 257)
        ],
        "pre_tokenizer": by_byte,
        "decoder": by_byte,
    }


def write(folder: Path) -> None:
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": FEED_FORWARD,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HIDDEN // 128,
        "max_position_embeddings": 16384,
        "rms_norm_eps": 1e-5,
        "eos_token_id": 257,
    }
    chat = {"chat_template": TEMPLATE, "eos_token": "</s>"}
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(safetensors())
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
