"""Finding a learner by the name that a job gives it, and storing it in a network."""

import functools
import importlib
import os
import sys
from typing import Any, Self

import msgspec

from m3mpi.config.options import DEFAULT_LEARNER, convert
from m3mpi.errors import InputError, nearest
from m3mpi.learners import BUILT_IN
from m3mpi.learners.protocol import Learner

CLASS_WEIGHT, BALANCED_ROWS = "class_weight", "balanced_rows"  # options of every learner
_fields_of = functools.cache(msgspec.structs.fields)  # It reads the annotations, which is slow.


def learner_class(name: str) -> type[Learner]:
    module, colon, attribute = BUILT_IN.get(name.lower(), name).partition(":")
    if not colon:
        raise InputError(f"unknown learner {name!r}; {nearest(name, BUILT_IN)}")
    if name.lower() not in BUILT_IN and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # A plug-in may sit in the folder where it is used.
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot load the learner {name!r}: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, Learner)):
        raise InputError(f"the learner {name!r} is not a subclass of m3mpi.Learner")
    return kind


def options_of(name: str) -> set[str]:
    fields = _fields_of(learner_class(name))
    return {CLASS_WEIGHT, BALANCED_ROWS, *(field.encode_name for field in fields)}


def make_learner(section: dict[str, Any]) -> Learner:
    """From a job's `learner` section. Its class weights wait until the classes are known."""
    general = "name", CLASS_WEIGHT, BALANCED_ROWS
    options = {key: value for key, value in section.items() if key not in general}
    return convert(options, learner_class(str(section.get("name", DEFAULT_LEARNER))), "learner.")


class StoredLearner(msgspec.Struct, frozen=True):
    """A learner's name and the options that bear on its modules, as they were in training.

    Only those that differed from their defaults enter the digest. An option that is added later
    takes its default, and a default that changes later leaves the stored value in force.
    """

    name: str
    given: dict[str, Any]
    defaults: dict[str, Any]

    @classmethod
    def of(cls, learner: Learner) -> Self:
        path = f"{type(learner).__module__}:{type(learner).__qualname__}"
        stored = cls(next((short for short in BUILT_IN if BUILT_IN[short] == path), path), {}, {})
        for field in _fields_of(type(learner)):
            # Class weights name classes, so the recipe keeps them, where `forget` finds them.
            if field.name not in (*learner.speed_options, CLASS_WEIGHT):
                value, factory = getattr(learner, field.name), field.default_factory
                default = field.default if factory is msgspec.NODEFAULT else factory()
                options = stored.defaults if value == default else stored.given
                options[field.encode_name] = msgspec.to_builtins(value)
        return stored

    @property
    def section(self) -> dict[str, Any]:
        return {"name": self.name} | self.given | self.defaults

    def make(self) -> Learner:
        return make_learner(self.section)
