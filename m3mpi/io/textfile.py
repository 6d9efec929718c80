"""A text file, perhaps compressed, or a span of its bytes, as blocks of whole lines in UTF-8."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

BLOCK_CHARACTERS = 1 << 24
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

Span = tuple[int, int] | None  # None is the whole file.


def open_text(path: str, encoding: str) -> IO[str]:
    opener = OPENERS.get(Path(path).suffix.lower(), open)
    file: IO[str] = opener(path, "rt", encoding=encoding)
    return file


def first_lines(path: str, encoding: str) -> list[str]:
    with open_text(path, encoding) as file:
        lines = file.readlines(1 << 16)
        return lines + [line for _ in range(40) if (line := file.readline())]


def spans(path: str, encoding: str, skipped_lines: int, size: int) -> list[Span]:
    """Of about this size, if a line's start can be found from any byte on.

    A span holds the lines that start after its first byte, up to and including its last.
    """
    total = os.path.getsize(path)
    is_plain = Path(path).suffix.lower() not in OPENERS
    if total <= size or not is_plain or not codecs.lookup(encoding).name.startswith("utf-8"):
        return [None]
    with open(path, "rb") as file:
        if b"\n" not in file.read(size):
            return [None]
        file.seek(0)
        start = sum(map(len, itertools.islice(file, skipped_lines)))
    return list(itertools.pairwise([0, *range(start + size, total, size), total]))


class _SpanFile(io.RawIOBase):
    def __init__(self, path: str, span: tuple[int, int]) -> None:
        self.file = open(path, "rb")  # noqa: SIM115 (`close` closes it)
        self.end, _ = self._line_start(span[1]), self._line_start(span[0])

    def _line_start(self, offset: int) -> int:
        self.file.seek(offset)
        return offset and offset + len(self.file.readline())

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.file.readinto(memoryview(buffer)[: max(self.end - self.file.tell(), 0)])

    def close(self) -> None:
        self.file.close()
        super().close()


def count_quotes(path: str, span: Span) -> int:
    with _SpanFile(path, span or (0, os.path.getsize(path))) as file:
        pieces = iter(lambda: file.read(1 << 20), b"")
        return sum(piece.count(b'"') for piece in pieces if piece and b'"' in piece)


def blocks(path: str, encoding: str, skipped_lines: int = 0, span: Span = None) -> Iterator[bytes]:
    file = (
        open_text(path, encoding)
        if span is None
        else io.TextIOWrapper(io.BufferedReader(_SpanFile(path, span)), encoding)
    )
    with file:
        for _ in range(0 if span and span[0] else skipped_lines):
            file.readline()
        while text := file.read(BLOCK_CHARACTERS):
            text += file.readline()
            if '"' in text and text.count('"') % 2:  # A quoted cell goes on in the next lines.
                for line in iter(file.readline, ""):
                    text += line
                    if line.count('"') % 2 or len(text) > BLOCK_CHARACTERS + (1 << 16):
                        break
            yield text.encode()
