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
    *(".zip", ".lz4", ".tar", ".7z", ".db", ".sqlite", ".rds", ".sav", ".dta"),
)


class Format(NamedTuple):
    """How rows of predictions are written. Any rank can put its own into that form."""

    separator: str | None  # None for Parquet
    answers: list[str]

    @classmethod
    def of(cls, path: Path | None, answers: list[str]) -> Format:
        if path and path.suffix.lower() in _PARQUET:
            return cls(None, answers)
        separator = "\t" if path and ".tsv" in path.suffixes else ","
        return cls(separator, [_line([as_spreadsheet_text(name)], separator) for name in answers])

    def rows(self, kept: Sequence[Any], places: np.ndarray, others: Sequence[Any]) -> Any:
        """Rows to write: the `kept` columns, the answers at these `places`, then the `others`.

        The columns are arrays of NumPy or of Arrow.
        """
        if self.separator is None:
            import pyarrow as pa

            answers = pa.array(self.answers, pa.string()).take(places % len(self.answers))
            doubles = (
                column.astype(np.float64) if isinstance(column, np.ndarray) else column
                for column in others
            )
            return [*kept, answers, *doubles]
        lines = np.array(self.answers, object)[places].tolist()
        if kept or others:
            before, after = (
                [_cells(column, self.separator) for column in side] for side in (kept, others)
            )
            lines = map(self.separator.join, zip(*before, lines, *after, strict=True))
        return "\n".join(lines) + "\n"


def _cells(column: Any, separator: str) -> list[str]:
    if isinstance(column, np.ndarray):
        return list(column.astype(str).tolist())
    import pyarrow as pa
    from pyarrow import compute

    try:
        column = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"a kept column holds {column.type}, which only .parquet can take"
        ) from None
    strings = column.to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(
        compute.match_substring_regex(column, r"^[=+@\t\r-]").to_numpy(False)
    ):
        strings[row] = as_spreadsheet_text(strings[row])
    quoted = compute.match_substring_regex(column, f'["\r\n{separator}]').to_numpy(False)
    strings[quoted] = ['"' + cell.replace('"', '""') + '"' for cell in strings[quoted]]
    return list(strings.tolist())


def _line(cells: list[str], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\r\n").writerow(cells)
    return text.getvalue()[:-2]


def _header(names: list[str], separator: str) -> str:
    return _line(list(map(as_spreadsheet_text, names)), separator)


Write = Callable[[Any], None]  # It takes what `Format.rows` made.


def check_suffix(path: Path) -> None:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    compressed = suffixes[-1] in textfile.OPENERS
    if suffixes[0 if compressed else -1] in _NOT_WRITTEN + _PARQUET * compressed:
        raise InputError(
            f"cannot write {path} in the format that its suffix names; "
            "end the name in .csv, .csv.gz or .parquet"
        )


@contextlib.contextmanager
def writer(path: Path | None, header: list[str], form: Format) -> Iterator[Write]:
    """The file takes its place only if all goes well. None is the standard output."""
    if path is None:
        with writing(Path("the standard output")):
            yield _text_writer(sys.stdout, _header(header, ","))
            sys.stdout.flush()
        return
    with replacing(path) as draft:
        if form.separator is None:
            from m3mpi.io.widening import WideningWriter

            with contextlib.closing(WideningWriter(draft, header)) as parquet_file:
                yield parquet_file.write
        else:
            opener = textfile.OPENERS.get(path.suffix.lower(), open)
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                yield _text_writer(file, _header(header, form.separator))


def _text_writer(file: IO[str], header: str) -> Write:
    pending = [header + "\n"]  # Nothing is printed until the first rows have proved readable.

    def write(rows: str) -> None:
        file.writelines([*pending, rows])
        pending.clear()

    return write
