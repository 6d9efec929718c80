"""Messages for a Python caller, in which a job's keys are the estimator's parameters."""

import contextlib
import re
from collections.abc import Iterator

from m3mpi.errors import InputError

LEARNER_KEYS = ("C", "kernel", "gamma", "class_weight", "hidden", "max_depth")
# Text in quotes is the user's own, and stays as it is.
_KEY = re.compile(
    r"'[^']*'|^seed(?= cannot)|"
    r"\b(data|decompose|learner|validation)\.(\w+)(?:: (none|random|cells|group|true)\b)?"
)


def _parameter(match: re.Match[str]) -> str:
    section, key, value = match.groups()
    if section is None:
        return "random_state" if match[0] == "seed" else re.sub(r"^'learner\.", "'", match[0])
    if section == "validation" and key != "folds":
        key += "s"
    if section == "learner" and key not in LEARNER_KEYS:
        key = f"options[{key!r}]"
    return key if value is None else f"{key}={'True' if value == 'true' else repr(value)}"


@contextlib.contextmanager
def in_python() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_KEY.sub(_parameter, error.in_python)) from None
