"""A job as dotted keys, such as `learner.C`, in which learners state their choices."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from m3mpi.config.options import Job

_UNSET = Job()


def given(job: Job) -> dict[str, Any]:
    """The keys that differ from their defaults."""
    keys: dict[str, Any] = {}
    for name, value in asdict(job).items():
        unset = getattr(_UNSET, name)
        if value == unset:
            continue
        if isinstance(value, Struct):
            value = {key: v for key, v in asdict(value).items() if v != getattr(unset, key)}
        if isinstance(value, dict):
            keys |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            keys[name] = value
    return keys


def applied(job: Job, keys: dict[str, Any]) -> Job:
    for path, value in keys.items():
        name, _, key = path.partition(".")
        if key:
            section = getattr(job, name)
            is_open = isinstance(section, dict)
            value = section | {key: value} if is_open else replace(section, **{key: value})
        job = replace(job, **{name: value})
    return job
