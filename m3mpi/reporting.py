"""Progress and warnings, as plain lines: standard error is no terminal under a launcher."""

import sys
import time
import warnings

_SECONDS_BETWEEN_LINES = 2.0


class Reporter:
    """Gives warnings but no progress, as suits a library."""

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def begin(self) -> None:
        self._began = self._spoke = time.monotonic()

    def advance(self, text: str, share: float) -> None:
        now = time.monotonic()
        elapsed = now - self._began
        if now - self._spoke >= max(_SECONDS_BETWEEN_LINES, elapsed / 30) and share < 1:
            self._spoke = now
            left = f", about {duration(elapsed * (1 / share - 1))} left" if share else ""
            self.say(f"{text} after {duration(elapsed)}{left}")


class Printer(Reporter):
    """For Python, where a notebook shows standard output as it comes."""

    def say(self, text: str) -> None:
        print(text, flush=True)


class Console(Reporter):
    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{2 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
