"""Bringing a file of an earlier format into the present format, so that it answers as it did."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from m3mpi.encoding import scaling
from m3mpi.io.cells import USUAL_MISSING
from m3mpi.model.hashing import fingerprint, hashed
from m3mpi.model.network import Network

Arrays = dict[str, np.ndarray]


def opened(
    version: int,
    description: dict[str, Any],
    arrays: Arrays,
    assemble: Callable[[dict[str, Any], Arrays], Network],
) -> Network:
    """The network of a file of any version. `assemble` makes one from the present format."""
    if version > 3:
        return assemble(description, arrays)
    if version == 3:
        return assemble(_to_format_4(description, arrays), arrays)
    upgraded, moved = _to_format_3(description, arrays)
    network = assemble(_to_format_4(upgraded, moved), moved)
    return network.with_recipe(former_digest=(network.digest, _digest(description, arrays)))


def _to_format_4(description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The recipe gains what lay elsewhere: the metric, the svm's balance and the rows' weights."""
    recipe, learner = description["recipe"], description["learner"]
    moved = {
        "metric": (recipe.get("choice") or {}).get("metric"),
        "balanced_rows": learner["given"].get("balanced_rows"),
        "sources": [
            source | {"masses": _masses(number, description, arrays)}
            for number, source in enumerate(recipe["sources"])
        ],
    }
    return description | {"recipe": recipe | moved}


def _masses(source: int, description: dict[str, Any], arrays: Arrays) -> dict[str, float] | None:
    if "subsets/weights" not in arrays:
        return None
    classes, sizes = description["classes"], arrays["subsets/size"]
    is_its = (arrays["subsets/source"] == source).repeat(sizes)
    labels, weights = arrays["subsets/class"].repeat(sizes), arrays["subsets/weights"]
    return {
        key: count * float(weights[is_its & (labels == classes.index(key))].mean())
        for key, count in description["recipe"]["sources"][source]["counts"].items()
    }


def _is_numeric(schema: dict[str, Any]) -> np.ndarray:
    unused = [*schema["ignored"], *[schema["label"]] * (schema["label"] is not None)]
    used = np.delete(np.arange(schema["columns"]), np.array(unused, np.int64))
    return ~np.isin(used, list(map(int, schema["categories"])))


def _digest(description: dict[str, Any], arrays: Arrays) -> str:
    """The digest, as formats 1 and 2 defined it."""
    recipe, schema = description["recipe"], description["schema"]
    facts = [
        description["learner"],
        [description["classes"], description["whole"], recipe["reject"], recipe["temperature"]],
        [description["form"], list(schema["categories"].values())],
    ]
    anchors = [f"anchors/{name}" for name in ("places", "rows", "values", "columns", "starts")]
    parts = [
        _is_numeric(schema),
        *(arrays[name] for name in sorted(arrays) if name.startswith("encoding/")),
        *(arrays["subsets/class"], arrays["subsets/size"], np.diff(arrays["modules/offsets"])),
        *(arrays[name] for name in anchors if name in arrays),
    ]
    hasher = hashed(hashlib.sha256(), facts, parts)
    hasher.update(arrays["modules/words"])
    return str(hasher.hexdigest())


def is_its_fingerprint(text: str) -> bool:
    return len(text) == 32


def fingerprints(keys: list[str], starts: np.ndarray, rows: Any) -> dict[str, str]:
    """Each class's hash as formats 1 and 2 defined it, from rows that lie class after class."""
    spans = zip(keys, starts, starts[1:], strict=False)
    return {key: fingerprint(None, rows[start:end]) for key, start, end in spans}


def _to_format_3(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    schema, recipe = description["schema"], description["recipe"]
    options = {key: value for key, value in description["learner"].items() if key != "name"}
    class_weight = options.pop("class_weight", None)
    sources = [_source(number, description, arrays) for number in range(len(recipe["sources"]))]
    kinds = dict.fromkeys(map(str, schema.get("dates", ())), "date")
    present = description | {
        "learner": {"name": description["learner"]["name"], "given": options, "defaults": {}},
        "schemas": [schema | {"empty": [], "kinds": kinds, "origin": "respelt"}],
        "recipe": recipe | {"sources": sources, "class_weight": class_weight},
    }
    rest = {name: array for name, array in arrays.items() if not name.startswith("encoding/")}
    stage = _coding(arrays) if description["form"] == "codes" else _block(arrays)
    stage["weights"] = np.ones(sum(1 + len(keys) for keys in schema["categories"].values()))
    return present, rest | {f"encoding/0/{name}": array for name, array in stage.items()}


def _source(number: int, description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    source, classes = description["recipe"]["sources"][number], description["classes"]
    options, calibration = dict(source["options"]), None
    if options["missing"] == list(USUAL_MISSING):
        options["missing"] = None
    if temperature := description["recipe"]["temperature"]:
        calibration = {"slope": 1 / temperature, "knots": [0], "heights": [0], "weights": None}
        calibration["biases"] = dict.fromkeys(classes, 0)
    sizes, counts = arrays["subsets/size"], dict.fromkeys(source["fingerprints"], 0)
    last_origins = np.maximum.reduceat(arrays["subsets/origins"], np.cumsum(sizes) - sizes)
    for subset in np.flatnonzero(arrays["subsets/source"] == number):
        key, sample = classes[arrays["subsets/class"][subset]], options["sample"]
        share = sample.get(key, 1) if isinstance(sample, dict) else sample
        counts[key] = max(counts[key], round((int(last_origins[subset]) + 1) / share))
    facts = {"stage": 0, "counts": counts, "categories": None, "calibration": calibration}
    return source | facts | {"options": options}


def _block(arrays: Arrays) -> Arrays:
    shift, factor, fill, gaps = (
        arrays[f"encoding/{n}"] for n in ("shift", "factor", "fill", "gaps")
    )
    scaled = scaling.linear(np.arange(len(shift)), shift, factor, fill, gaps)
    return scaled._asdict() | {"constants": np.empty((3, 0))}


def _coding(arrays: Arrays) -> Arrays:
    """Nothing is known of where in a bin its values lay, so they count as filling it."""
    edges, starts = arrays["encoding/edges"], arrays["encoding/edge_starts"]
    largest = float(np.finfo(np.float32).max)
    return {
        "edges": edges,
        "edge_starts": starts,
        "floors": np.insert(np.nextafter(edges, np.inf), starts[:-1], -largest),
        "ceilings": np.insert(edges, starts[1:], largest),
        "gaps": np.empty(0, np.int64),
    }
