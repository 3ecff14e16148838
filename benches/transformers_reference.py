#!/usr/bin/env python3
"""Print transformers' prompt ids and 32 greedy tokens for ten prompts, with SmolLM2-135M in f32.

The output is tests/fixtures/smollm2-135m-greedy.jsonl. Needs torch and transformers.
"""

import json
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Write a Python function that checks whether a number is prime.",
    "What is wrong here?\n\ndef mean(xs):\n    return sum(xs) / (len(xs) - 1)\n",
    "Explain a hash table to a child.",
    "Translate to JavaScript:\n```python\nprint([x * x for x in range(10)])\n```",
    "Écris une phrase sur le café, la crème brûlée et l'été.",
    "List the steps to add 12345 and 67890 by hand.",
    "fn main() {\n\tlet v = vec![1, 2, 3];\n\tlet n = v[3];\n}\r\nWhy does this panic?",
    "Write a SQL query that counts the orders of each customer, largest count first.",
    "  What does 你好 mean, and when is 🙂 used?  ",
    "Tell a story about a lighthouse keeper. " * 12,
]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        inputs: Any = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        prompt_ids = inputs["input_ids"][0].tolist()
        ids = model.generate(**inputs, max_new_tokens=32, do_sample=False)[0].tolist()
        reference = {"prompt": prompt, "prompt_ids": prompt_ids, "ids": ids[len(prompt_ids) :]}
        print(json.dumps(reference, separators=(",", ":")))


if __name__ == "__main__":
    main()
