"""Writing predictions as they come, in the format that the output's suffix names."""

import contextlib
import csv
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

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

# It takes each row's place among the answers, and a line of numbers for each further column.
Write = Callable[[np.ndarray, Sequence[np.ndarray]], None]


def check_suffix(path: Path) -> None:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    compressed = suffixes[-1] in textfile.OPENERS
    if suffixes[0 if compressed else -1] in _NOT_WRITTEN + _PARQUET * compressed:
        raise InputError(
            f"cannot write {path} in the format that its name promises; "
            "end the name in .csv, .csv.gz or .parquet"
        )


@contextlib.contextmanager
def writer(path: Path | None, header: list[str], answers: list[str]) -> Iterator[Write]:
    """The file takes its place only if all goes well. None is the standard output."""
    if path is None:
        with writing(Path("the standard output")):
            yield _csv_writer(sys.stdout, ",", header, answers)
            sys.stdout.flush()
        return
    with replacing(path) as draft:
        if path.suffix.lower() in _PARQUET:
            with _parquet_writer(draft, header, answers) as write:
                yield write
        else:
            opener = textfile.OPENERS.get(path.suffix.lower(), open)
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                yield _csv_writer(file, "\t" if ".tsv" in path.suffixes else ",", header, answers)


def _csv_writer(file: IO[str], separator: str, header: list[str], answers: list[str]) -> Write:
    lines = csv.writer(file, delimiter=separator, lineterminator="\n")
    spelt = np.array(list(map(as_spreadsheet_text, answers)), object)
    pending = [header]  # Nothing is printed until the first rows have proved readable.

    def write(places: np.ndarray, numbers: Sequence[np.ndarray]) -> None:
        lines.writerows(pending)
        pending.clear()
        texts = [column.astype(str).tolist() for column in numbers]
        lines.writerows(zip(spelt[places], *texts, strict=True))

    return write


@contextlib.contextmanager
def _parquet_writer(path: Path, header: list[str], answers: list[str]) -> Iterator[Write]:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema([(header[0], pa.string()), *((name, pa.float64()) for name in header[1:])])
    spelt = pa.array(answers, pa.string())
    with path.open("wb") as raw, parquet.ParquetWriter(raw, schema) as file:

        def write(places: np.ndarray, numbers: Sequence[np.ndarray]) -> None:
            columns = [spelt.take(places % len(answers)), *numbers]
            file.write_table(pa.table(columns, header).cast(schema))

        yield write
