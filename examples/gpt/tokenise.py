#!/usr/bin/env python3
"""Makes a file for `gpt --tokens` from a UTF-8 text, with a Hugging Face model's tokeniser.

It needs `pip install tokenizers`, and holds the whole text and its tokens in memory.
"""

import argparse
import struct
import sys
from pathlib import Path

from tokenizers import Tokenizer  # type: ignore[import-not-found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model's folder, with its tokenizer.json")
    parser.add_argument("text", type=Path)
    parser.add_argument("tokens", type=Path, help="the file to write, which must be new")
    arguments = parser.parse_args()

    try:
        tokeniser = Tokenizer.from_buffer((arguments.model / "tokenizer.json").read_bytes())
        if tokeniser.get_vocab_size() > 2**16:
            sys.exit(f"tokenise.py: the model has {tokeniser.get_vocab_size()} tokens, but the limit is {2**16}")
        tokeniser.no_truncation()
        tokeniser.no_padding()
        tokens = tokeniser.encode(arguments.text.read_bytes().decode("utf-8-sig")).ids
        with arguments.tokens.open("xb") as file:
            file.write(struct.pack(f"<3i1012x{len(tokens)}H", 20240520, 1, len(tokens), *tokens))
    except UnicodeDecodeError as error:
        sys.exit(f"tokenise.py: {arguments.text} is not UTF-8 at byte {error.start}. Convert it, as with iconv")
    except (OSError, ValueError) as error:
        sys.exit(f"tokenise.py: {error}")
    print(f"{len(tokens)} tokens")


if __name__ == "__main__":
    main()
