"""A text file, perhaps compressed, as blocks of whole lines in UTF-8."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

BLOCK_CHARACTERS = 1 << 24
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: str, encoding: str) -> IO[str]:
    opener = OPENERS.get(Path(path).suffix.lower(), open)
    file: IO[str] = opener(path, "rt", encoding=encoding)
    return file


def first_lines(path: str, encoding: str) -> list[str]:
    with open_text(path, encoding) as file:
        lines = file.readlines(1 << 16)
        return lines + [line for _ in range(40) if (line := file.readline())]


def blocks(path: str, encoding: str, skipped_lines: int = 0) -> Iterator[bytes]:
    with open_text(path, encoding) as file:
        for _ in range(skipped_lines):
            file.readline()
        while text := file.read(BLOCK_CHARACTERS):
            text += file.readline()
            if '"' in text and text.count('"') % 2:  # a quoted cell goes on in the next lines
                for line in iter(file.readline, ""):
                    text += line
                    if line.count('"') % 2 or len(text) > BLOCK_CHARACTERS + (1 << 16):
                        break
            yield text.encode()
