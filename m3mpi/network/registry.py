"""Finding a learner by the name that a job gives it."""

import importlib
import os
import sys
from typing import Any

import msgspec

from m3mpi.config.options import DEFAULT_LEARNER, convert
from m3mpi.errors import InputError, nearest
from m3mpi.learners import BUILT_IN
from m3mpi.learners.protocol import Learner


def learner_class(name: str) -> type[Learner]:
    module, colon, attribute = BUILT_IN.get(name.lower(), name).partition(":")
    if not colon:
        raise InputError(f"unknown learner {name!r}; {nearest(name, BUILT_IN)}")
    if name.lower() not in BUILT_IN and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # a plug-in may sit in the folder where it is used
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot load the learner {name!r}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise InputError(f"the learner {name!r} is not a subclass of m3mpi.Learner")
    return found


def make_learner(section: dict[str, Any]) -> Learner:
    """From a job's `learner` section."""
    options = dict(section)
    return convert(options, learner_class(str(options.pop("name", DEFAULT_LEARNER))), "learner.")


def section_of(learner: Learner) -> dict[str, Any]:
    """The name and those options that bear on the result."""
    path = f"{type(learner).__module__}:{type(learner).__qualname__}"
    name = next((short for short, long in BUILT_IN.items() if long == path), path)
    options = msgspec.to_builtins(learner)
    return {"name": name} | {k: v for k, v in options.items() if k not in learner.speed_options}
