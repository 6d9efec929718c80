"""A text file, perhaps compressed, or a span of its bytes, as blocks of whole lines in UTF-8."""

import codecs
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zstd
from typing import IO, Any

BLOCK_CHARACTERS = 1 << 24
_LONGEST_CELL = 1 << 22  # characters by which a block may grow to reach a closing quote
OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_SIGNATURES = {
    ".gz": rb"\x1f\x8b",
    ".bz2": rb"BZh\d(1AY&SY|\x17rE8P\x90)",
    ".xz": rb"\xfd7zXZ\0|\x5d\0\0",
    ".zst": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}

Span = tuple[int, int] | None  # None is the whole file.


def _compression(path: str) -> str:
    """The suffix that the file's content deserves, which is empty for plain text."""
    with open(path, "rb") as file:
        start = file.read(10)
    return next((suffix for suffix, mark in _SIGNATURES.items() if re.match(mark, start)), "")


def open_text(path: str, encoding: str) -> IO[str]:
    file: IO[str] = OPENERS.get(_compression(path), open)(path, "rt", encoding=encoding)
    return file


def _without_marks(lines: str) -> str:
    """Files that were joined end to end have a byte-order mark at each joint."""
    return lines.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def first_lines(path: str, encoding: str) -> list[str]:
    """Enough to tell the layout from. They go on to a closing quote, if one is near."""
    with open_text(path, encoding) as file:
        lines = file.readlines(1 << 16) + list(itertools.islice(file, 40))
        if sum(line.count('"') for line in lines) % 2:
            lines += file.readlines(_LONGEST_CELL)
    return list(map(_without_marks, lines))


def spans(path: str, encoding: str, skipped_lines: int, size: int) -> list[Span]:
    """Byte ranges of about this size, or the whole file if it is compressed or not UTF-8.

    A span holds the lines that start after its first byte, up to and including its last.
    """
    total = os.path.getsize(path)
    if total <= size or _compression(path) or not codecs.lookup(encoding).name.startswith("utf-8"):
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


def span_bytes(path: str, span: tuple[int, int], skipped_lines: int) -> bytes:
    """The span's rows, undecoded. Only the file's first span has lines to skip."""
    with _SpanFile(path, span) as lines:
        for _ in range(0 if span[0] else skipped_lines):
            lines.file.readline()
        rows = lines.file.read(max(lines.end - lines.file.tell(), 0))
    return rows.removeprefix(b"" if span[0] else codecs.BOM_UTF8)


def quoted_cell(separator: str) -> str:
    """A multi-line pattern for a quoted cell, up to its closing quote.

    A quote opens a cell only at the cell's start, after any padding. Elsewhere it is a letter.
    """
    return rf'(?:^|(?<={re.escape(separator)})) *"(?:[^"]|"")*+'


def ends_in_quotes(lines: bytes, separator: str, starts_in_quotes: bool = False) -> bool:
    """Whether a `quoted_cell` is still open after these whole lines.

    An even run of quotes changes nothing. An odd run at a cell's start opens a cell or closes the
    open one, and after any other odd run no cell is open. So the search goes backwards, and
    usually ends at the first quote.
    """
    if b'"' not in lines:
        return starts_in_quotes
    odd_run = rb'"(?<!"")(?:"")*+(?!")( *(?:[\r\n%b]|\Z))?' % re.escape(separator.encode())
    is_open = False
    for run in re.finditer(odd_run, lines[::-1]):
        if run[1] is None:
            return is_open
        is_open = not is_open
    return is_open != starts_in_quotes


def blocks(
    path: str, encoding: str, skipped_lines: int = 0, span: Span = None, separator: str = ""
) -> Iterator[bytes]:
    """With the `separator` of delimited text, a block does not end inside a quoted cell."""
    if span and span[0] and span[1] - span[0] <= BLOCK_CHARACTERS:
        block = span_bytes(path, span, skipped_lines)
        if block.isascii() and b"\r" not in block:  # Decoding it would change nothing.
            yield from filter(None, [block])
            return
    file = (
        open_text(path, encoding)
        if span is None
        else io.TextIOWrapper(io.BufferedReader(_SpanFile(path, span)), encoding)
    )
    with file:
        for _ in range(0 if span and span[0] else skipped_lines):
            file.readline()
        while text := file.read(BLOCK_CHARACTERS):
            block, rest = _without_marks(text + file.readline()).encode(), bytearray()
            is_open = bool(separator) and ends_in_quotes(block, separator)
            while is_open and len(rest) < _LONGEST_CELL and (line := file.readline().encode()):
                rest += line
                is_open = ends_in_quotes(line, separator, starts_in_quotes=True)
            yield block + rest
