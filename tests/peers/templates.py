"""Renders chat templates as transformers does, with Jinja2, for tests/it/model/templates.rs.

Usage: templates.py MODEL_FILES LLAMA_CPP_SOURCES

It prints a JSON line for each template. They are those of MODEL_FILES, of llama.cpp's sources, of
the trl package, and of the catalogue's models that are small enough for tests.
"""

import json
import sys
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import distribution
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

REPOS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
]
SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": " Why <b> & 'c'?\n```py\n\tx = \"é\\\\\"  # ☕\n```\n"}
REPLY = {"role": "assistant", "content": "It adds:\n\n    f(3) == 9 "}
THOUGHT = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nIt adds."}
FOLLOW_UP = {"role": "user", "content": "And in Rust?"}
CONVERSATIONS = [
    [QUESTION],
    [QUESTION, REPLY],
    [SYSTEM, QUESTION],
    [SYSTEM, QUESTION, REPLY, FOLLOW_UP],
    [QUESTION, THOUGHT, FOLLOW_UP, REPLY],
]


def templates(folders: list[Path]) -> Iterator[tuple[str, str]]:
    for folder in folders:
        for path in sorted(folder.rglob("*.jinja")):
            yield str(path), path.read_text(encoding="utf-8")
        for path in sorted(folder.rglob("tokenizer_config.json")):
            source = json.loads(path.read_text(encoding="utf-8")).get("chat_template")
            if isinstance(source, str):
                yield str(path), source


def cases(source: str) -> Iterator[dict[str, Any]]:
    """Each conversation with its text, which is None where the template refuses it."""
    for messages, thinks in product(CONVERSATIONS, [False, True]):
        flags = {
            "add_generation_prompt": messages[-1]["role"] == "user",
            "enable_thinking": thinks,
        }
        try:
            [text], _ = render_jinja_template(
                [messages],
                chat_template=source,
                bos_token="<s>",
                eos_token="</s>",
                **flags,
            )
        except TemplateError:
            text = None
        except TypeError as error:
            # Such a template loops over `tools`, and was not meant for a chat without them.
            if "NoneType" in str(error):
                continue
            raise
        yield {"messages": messages, **flags, "text": text}


def main() -> None:
    model_files, llama_cpp = map(Path, sys.argv[1:])
    trl = Path(str(distribution("trl").locate_file("trl/chat_templates")))
    wanted = ["tokenizer_config.json", "chat_template.jinja"]
    fetched = [Path(snapshot_download(repo, allow_patterns=wanted)) for repo in REPOS]
    for name, source in templates([model_files, llama_cpp / "models/templates", trl, *fetched]):
        print(json.dumps({"name": name, "source": source, "cases": list(cases(source))}))


if __name__ == "__main__":
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(2025, 7, 1, 12)
        main()
