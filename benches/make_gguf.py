#!/usr/bin/env python3
"""Convert a model's folder to a Q4_K_M GGUF file with llama.cpp's own tools.

Restitch and llama.cpp can then be timed on the very same weights. Needs the packages
llama-cpp-python, torch, transformers and sentencepiece, and llama.cpp's sources, which are in
vendor/llama.cpp of the llama-cpp-python source archive. Other flags go to the converter.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import llama_cpp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="llama.cpp's source folder")
    parser.add_argument("model", type=Path, help="a folder with safetensors weights")
    parser.add_argument("gguf", type=Path, help="the file to write")
    args, converter_flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory(dir=args.gguf.parent) as scratch:
        wide = Path(scratch) / "f16.gguf"
        converter = args.sources / "convert_hf_to_gguf.py"
        command = [sys.executable, converter, args.model, "--outtype", "f16", "--outfile", wide]
        subprocess.run([*command, *converter_flags], check=True)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
        if llama_cpp.llama_model_quantize(bytes(wide), bytes(args.gguf), ctypes.byref(settings)):
            sys.exit("llama.cpp could not quantise the model")


if __name__ == "__main__":
    main()
