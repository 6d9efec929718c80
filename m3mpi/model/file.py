"""The network file. docs/format.md describes it."""

import contextlib
import errno
import hashlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from m3mpi.config.options import Paths
from m3mpi.dataset.schema import Schema
from m3mpi.encoding.encoding import Encoding, Form
from m3mpi.errors import InputError
from m3mpi.io.files import check_output, replacing, writing
from m3mpi.learners import BUILT_IN
from m3mpi.model import legacy
from m3mpi.model.hashing import arrays_of, hashed
from m3mpi.model.modules import LEAF_WORDS, Modules
from m3mpi.model.network import Network, RowFacts
from m3mpi.model.recipe import Recipe
from m3mpi.model.registry import StoredLearner
from m3mpi.partition.extents import Extents
from m3mpi.partition.gates import Gates
from m3mpi.partition.plan import Plan

FORMAT, VERSION = "m3mpi-network", 4


class Description(msgspec.Struct, frozen=True):
    learner: StoredLearner
    classes: list[str]
    whole: bool
    form: Form
    schemas: list[Schema]  # of each stage of the encoding
    recipe: Recipe


class _PatientFile(io.FileIO):
    """Keeps a failed write from HDF5, which can crash on one, and raises it afterwards."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


def check_target(path: Path, inputs: Sequence[Paths | None]) -> None:
    """A network replaces nothing but another network."""
    check_output(path, inputs)
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_network(path))):
        raise InputError(f"{path} exists and is not a network; remove it or choose another output")


def check_other_output(path: Path, inputs: Sequence[Paths | None]) -> None:
    """And nothing else replaces a network."""
    check_output(path, inputs)
    if path.is_file() and is_network(path):
        raise InputError(f"{path} is a network; choose another output")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Through Python's own file, so that HDF5 neither locks it nor minds who has it open."""
    with path.open("rb") as raw, h5py.File(raw) as file:
        yield file


def is_network(path: Path) -> bool:
    try:
        with _opened(path) as file:
            return bool(file.attrs.get("format") == FORMAT.encode())
    except OSError, KeyError, RuntimeError, ValueError:
        return False


def _arrays(network: Network) -> dict[str, np.ndarray]:
    """All but the modules' words."""
    plan = network.plan
    description = Description(
        network.stored_learner,
        plan.classes,
        plan.whole,
        network.encoding.form,
        [stage.schema for stage in network.encoding.stages],
        network.recipe,
    )
    groups = {
        **{f"encoding/{n}": stage.arrays() for n, stage in enumerate(network.encoding.stages)},
        "subsets": {
            "class": plan.subset_class,
            "size": plan.sizes,
            "source": network.subset_sources,
            "origins": network.origins.astype(np.uint32, copy=False),
            **({} if network.gates.is_none else {"cell": plan.subset_cell}),
            **{name: column for name, column in network.facts._asdict().items() if len(column)},
        },
        "gates": {} if network.gates.is_none else network.gates._asdict(),
        "extents": network.extents._asdict() if len(network.extents.radii) else {},
        "anchors": {"places": network.anchor_places, **arrays_of(network.anchors)},
        "kept": {} if network.kept_rows is None else arrays_of(network.kept_rows),
        "modules": {"offsets": network.modules.offsets},
    }
    arrays = {f"{group}/{name}": parts[name] for group, parts in groups.items() for name in parts}
    return arrays | {"description": np.frombuffer(msgspec.json.encode(description), np.uint8)}


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    """Of the datasets that the digest does not cover."""
    names = sorted(name for name in arrays if name.startswith(("description", "subsets", "kept")))
    return str(hashed(hashlib.sha256(), names, [arrays[name] for name in names]).hexdigest())


def save(
    network: Network,
    path: Path,
    scratch: Path | None = None,
    write_words: Callable[[Path, int], None] | None = None,
) -> None:
    """`scratch` is a folder on the same disk for the file while it is being written.

    HDF5 only leaves room for the modules' words. `write_words` may fill it, given the unfinished
    file and the room's offset, by having any processes call `write_leaf`.
    """
    check_target(path, [])
    arrays, modules = _arrays(network), network.modules
    labels = {"format": FORMAT, "digest": network.digest, "checksum": _checksum(arrays)}
    with replacing(path, scratch) as draft:
        with _PatientFile(draft, "x+") as raw:
            # From HDF5 1.8 on, the file's own structures carry checksums. Leaves begin at a page,
            # so that writers on different nodes never share one.
            aligned = {"alignment_threshold": 4 * LEAF_WORDS, "alignment_interval": 1 << 16}
            with h5py.File(raw, "w", libver=("v108", "v110"), **aligned) as file:
                file.attrs.update(
                    {key: np.bytes_(text) for key, text in labels.items()}, version=VERSION
                )
                for name in sorted(arrays):
                    file.create_dataset(name, data=arrays[name], track_times=False)
                offset = _room_for_words(file, int(modules.offsets[-1]))
            if raw.failure:
                raise raw.failure
        if write_words:
            write_words(draft, offset)
        for leaf in range(0 if write_words else modules.leaves):
            write_leaf(draft, path, offset + 4 * LEAF_WORDS * leaf, modules.leaf(leaf))


def _room_for_words(file: Any, count: int) -> int:
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    words = file.create_dataset(
        "modules/words", (count,), "<u4", track_times=False, dcpl=settings, fill_time="never"
    )
    return int(words.id.get_offset() or 0)  # Cells of one class each need no words at all.


def write_leaf(draft: Path, path: Path, offset: int, leaf: Modules) -> None:
    """Closing the file is what makes the words visible to other nodes over NFS."""
    with writing(path), draft.open("r+b") as file:
        file.seek(offset)
        file.write(leaf.packed().words.data)


def load(path: Path, plugin: str | None = None) -> Network:
    """`plugin` names the one learner from outside this package that the file may import."""
    try:
        with _opened(path) as file:
            labels = dict(file.attrs)
            if labels.get("format") != FORMAT.encode():
                raise InputError(f"{path} is not an m3mpi network")
            if not 1 <= labels["version"] <= VERSION:
                raise InputError(
                    f"{path} has format version {labels['version']}, "
                    f"and this m3mpi reads up to {VERSION}"
                )
            names: list[str] = []
            file.visit(names.append)
            arrays = {
                name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)
            }
        if _checksum(arrays).encode() != labels["checksum"]:
            raise ValueError("its checksum does not match")
        description = msgspec.json.decode(arrays["description"].tobytes())
        _check_plugin(description["learner"]["name"], plugin, path)
        network = legacy.opened(labels["version"], description, arrays, _assemble)
        if network.digest.encode() != labels["digest"]:
            raise ValueError("its digest does not match")
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, TypeError, IndexError) as error:
        if (code := getattr(error, "errno", None)) in (errno.ENOENT, errno.EACCES, errno.EISDIR):
            raise InputError(f"cannot read {path}: {os.strerror(code)}") from None
        raise InputError(f"{path} is damaged, or is not an m3mpi network: {error}") from None
    return network


def version_of(path: Path) -> int:
    """Of a file that `load` accepts."""
    with _opened(path) as file:
        return int(file.attrs["version"])


def _check_plugin(name: str, plugin: str | None, path: Path) -> None:
    if name not in BUILT_IN and name != plugin:
        raise InputError(
            f"{path} needs the plug-in {name!r}",
            command="if you trust that code, name it with --learner",
            python="if you trust that code, name it with learner=",
        )


def _assemble(described: dict[str, Any], arrays: dict[str, np.ndarray]) -> Network:
    description = msgspec.convert(described, Description, str_keys=True)
    description.learner.make()  # A plug-in that no longer takes its options is refused now.

    def group(title: str) -> dict[str, np.ndarray]:
        return {
            key.rpartition("/")[2]: arrays[key] for key in arrays if key.startswith(f"{title}/")
        }

    def rows(parts: dict[str, np.ndarray]) -> Any:
        if "values" not in parts:
            return parts.get("rows")
        from scipy import sparse

        shape = len(parts["starts"]) - 1, encoding.width
        return sparse.csr_array((parts["values"], parts["columns"], parts["starts"]), shape=shape)

    from_arrays = Encoding.stage_type(description.form).from_arrays
    stages = [
        from_arrays(schema, group(f"encoding/{n}")) for n, schema in enumerate(description.schemas)
    ]
    encoding, subsets = Encoding(description.form, tuple(stages)), group("subsets")
    words, offsets = arrays["modules/words"], arrays["modules/offsets"]
    if offsets[0] != 0 or offsets[-1] != len(words) or (np.diff(offsets) < 0).any():
        raise ValueError("its modules' offsets do not fit their words")
    return Network(
        encoding,
        description.learner,
        Plan(
            description.classes,
            subsets["class"],
            subsets["size"],
            description.whole,
            subsets.get("cell"),
        ),
        Modules(words, offsets[:-1], np.diff(offsets)),
        rows(group("anchors")),
        arrays["anchors/places"],
        description.recipe,
        subsets["source"],
        subsets["origins"],
        RowFacts.of(*map(subsets.get, RowFacts._fields)),
        Gates(**group("gates")) if group("gates") else Gates.none(),
        Extents(**group("extents")),
        rows(group("kept")),
    )
