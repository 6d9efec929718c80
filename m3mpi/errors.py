"""The failures that users see as one message, and the limits that inputs must keep to."""

import difflib
import socket
from collections.abc import Iterable

BAD_INPUT, STOPPED = 2, 75  # exit statuses

MAX_CLASSES = 10_000
MAX_CATEGORIES = 50_000
MAX_COLUMNS = 2**24
MAX_MODULES = 100_000_000
MAX_JOB_BYTES = 2**20
MAX_JOB_DEPTH = 8


class InputError(ValueError):
    """Bad input or usage, or a file that cannot be written. The message names the cause.

    `command` and `python` are advice for only the command line, or only a Python caller.
    """

    def __init__(self, cause: str, command: str = "", python: str = "") -> None:
        super().__init__(f"{cause}; {command}" if command else cause)
        self.in_python = f"{cause}; {python}" if python else cause


class RankError(RuntimeError):
    """An unexpected failure on some rank, with that rank's traceback."""


class Stopped(BaseException):
    """A signal asked the run to end early."""


def failed_here(rank: int, error: BaseException) -> str:
    return f"rank {rank} on {socket.gethostname()} failed: {error!r}"


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint that names the closest known word, or the first few."""
    words = list(known)
    if close := difflib.get_close_matches(word, words, n=1, cutoff=0.5):
        return f"did you mean {close[0]!r}?"
    return f"choose from {some(words, 20)}"


def some(words: Iterable[object], most: int = 5) -> str:
    listed = [repr(word) for word in words]
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
