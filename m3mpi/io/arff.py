"""Weka's ARFF, dense and sparse, through liac-arff."""

import itertools
import re
from collections.abc import Iterator

import arff
import numpy as np

from m3mpi.errors import InputError
from m3mpi.io import textfile
from m3mpi.io.table import Table, Text

_CELLS_AT_ONCE = 1 << 20
# liac-arff has no date type. As text, ISO dates are read like those of any other table.
_DATE = re.compile(r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*""")


def read(path: str, encoding: str) -> Iterator[Table]:
    is_sparse, lines_read = False, 0

    def prepared(line: str) -> str:
        nonlocal is_sparse, lines_read
        lines_read += 1
        line = line.strip()
        is_sparse |= line.startswith("{")
        return _DATE.sub(r"\1STRING", line.replace("\t", " ")) if line.startswith("@") else line

    with textfile.open_text(path, encoding) as file:
        try:
            found = arff.load(map(prepared, file), return_type=arff.DENSE_GEN)
            names, kinds = map(list, zip(*found["attributes"], strict=True))
            nominal = frozenset(i for i, kind in enumerate(kinds) if isinstance(kind, list))
            worded = sorted(nominal | {i for i, kind in enumerate(kinds) if kind == "STRING"})
            first_row = 0
            while rows := list(itertools.islice(found["data"], 1 + _CELLS_AT_ONCE // len(names))):
                block = np.array(rows, object)
                numbers = np.delete(block, worded, axis=1).astype(np.float64)
                if is_sparse:
                    from scipy import sparse

                    numbers = sparse.csr_array(numbers)
                texts = {column: Text.of(block[:, column]) for column in worded}
                yield Table(path, numbers, texts, names, declared=nominal, first_row=first_row)
                first_row += len(rows)
        except arff.ArffException as error:
            # Its own wording fails on a value that holds a percent sign.
            fault = error.message.replace("%d", str(lines_read))
            raise InputError(f"{path} is not valid ARFF: {fault}") from None
        except (OverflowError, TypeError, IndexError) as error:
            raise InputError(f"{path}, line {lines_read}: {error}") from None
