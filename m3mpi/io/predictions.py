"""Writing predictions as they come, in the format that the output's suffix names."""

import contextlib
import csv
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from m3mpi.errors import InputError
from m3mpi.io import textfile
from m3mpi.io.cells import as_spreadsheet_text
from m3mpi.io.files import replacing, writing

_PARQUET = (".parquet", ".pq", ".parq")
_NOT_WRITTEN = (
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".xml", ".html", ".arff", ".mat"),
    *(".npy", ".npz", ".h5", ".hdf5", ".feather", ".arrow", ".orc", ".avro", ".pkl", ".pickle"),
    *(".zip", ".zst", ".lz4", ".tar", ".7z", ".db", ".sqlite", ".rds", ".sav", ".dta"),
)


class Format(NamedTuple):
    """How rows of predictions are written. Any rank can put its own into that form."""

    separator: str | None  # None for Parquet
    answers: list[str]

    @classmethod
    def of(cls, path: Path | None, answers: list[str]) -> "Format":
        if path and path.suffix.lower() in _PARQUET:
            return cls(None, answers)
        separator = "\t" if path and ".tsv" in path.suffixes else ","
        return cls(separator, [_line([as_spreadsheet_text(own)], separator) for own in answers])

    def rows(self, places: np.ndarray, numbers: Sequence[np.ndarray]) -> Any:
        """From each row's place among the answers, and the further columns of numbers."""
        if self.separator is None:
            return [places % len(self.answers), *numbers]
        lines = np.array(self.answers, object)[places].tolist()
        if numbers:
            texts = [column.astype(str).tolist() for column in numbers]
            lines = map(self.separator.join, zip(lines, *texts, strict=True))
        return "\n".join(lines) + "\n"


def _line(cells: list[str], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\r\n").writerow(cells)
    return text.getvalue()[:-2]


Write = Callable[[Any], None]  # It takes what `Format.rows` made.


def check_suffix(path: Path) -> None:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    compressed = suffixes[-1] in textfile.OPENERS
    if suffixes[0 if compressed else -1] in _NOT_WRITTEN + _PARQUET * compressed:
        raise InputError(
            f"cannot write {path} in the format that its name promises; "
            "end the name in .csv, .csv.gz or .parquet"
        )


@contextlib.contextmanager
def writer(path: Path | None, header: list[str], form: Format) -> Iterator[Write]:
    """The file takes its place only if all goes well. None is the standard output."""
    if path is None:
        with writing(Path("the standard output")):
            yield _text_writer(sys.stdout, _line(header, ","))
            sys.stdout.flush()
        return
    with replacing(path) as draft:
        if form.separator is None:
            with _parquet_writer(draft, header, form.answers) as write:
                yield write
        else:
            opener = textfile.OPENERS.get(path.suffix.lower(), open)
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                yield _text_writer(file, _line(header, form.separator))


def _text_writer(file: IO[str], header: str) -> Write:
    pending = [header + "\n"]  # Nothing is printed until the first rows have proved readable.

    def write(rows: str) -> None:
        file.writelines([*pending, rows])
        pending.clear()

    return write


@contextlib.contextmanager
def _parquet_writer(path: Path, header: list[str], answers: list[str]) -> Iterator[Write]:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema([(header[0], pa.string()), *((name, pa.float64()) for name in header[1:])])
    spelt = pa.array(answers, pa.string())
    with path.open("wb") as raw, parquet.ParquetWriter(raw, schema) as file:

        def write(rows: list[np.ndarray]) -> None:
            file.write_table(pa.table([spelt.take(rows[0]), *rows[1:]], header).cast(schema))

        yield write
