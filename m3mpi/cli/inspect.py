"""`m3mpi inspect`."""

import itertools
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.cli.common import Output, columns, listing, percent
from m3mpi.errors import InputError, some
from m3mpi.explain import importance, rules
from m3mpi.io.files import check_output
from m3mpi.io.shards import name_of
from m3mpi.learners.protocol import Symbolic
from m3mpi.model import file as network_file
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

_MOST_LISTED = 20


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    network = network_file.load(Path(arguments.network), arguments.learner)
    learner, recipe, kept = network.stored_learner.section, network.recipe, network.kept_rows
    facts: dict[str, Any] = {
        "learner": learner,
        "classes": recipe.labels,
        "subsets": np.diff(network.plan.class_starts).tolist(),
        "cells": len(network.gates.spreads),
        "modules": network.module_count,
        "features": len(network.encoding.schema.used),
        "stored_rows": len(network.anchor_places) if kept is None else kept.shape[0],
        "sources": [
            name_of(source.options.train) or "(arrays)"
            for source in recipe.sources
            if source.counts
        ],
        "class_weight": recipe.class_weight,
        "reject": recipe.reject,
        "threshold": recipe.threshold,
        "chosen": recipe.choice and recipe.choice.keys,
        "probability": recipe.calibration is not None,
        "version": network_file.version_of(Path(arguments.network)),
        "digest": network.digest,
    }
    if isinstance(network.learner, Symbolic):
        facts["rules"] = rules.count(network, network.learner)
    lines = {key.replace("_", " "): value for key, value in facts.items() if value is not None}
    lines["learner"] = _described(learner)
    lines["classes"] = f"{len(recipe.labels)}: {some(recipe.labels, 30)}"
    lines["subsets"], lines["sources"] = sum(facts["subsets"]), ", ".join(facts["sources"])
    if recipe.choice:
        lines["chosen"] = recipe.choice.described
    facts["importances"] = shares = importance.by_name(network)
    shown = [
        [name, percent(share)] for name, share in itertools.islice(shares.items(), _MOST_LISTED)
    ]
    more = [
        [f"and {len(shares) - len(shown)} more", percent(sum(list(shares.values())[len(shown) :]))]
    ]
    table = columns([["column", "importance"], *shown, *more * (len(shares) > len(shown))])
    text = f"{listing(lines)}\n\n{table}"
    if arguments.rules:
        if not isinstance(network.learner, Symbolic):
            raise InputError(
                f"a network of {learner['name']} modules has no rules; aq and id3 learn them"
            )
        facts["text"] = list(rules.lines(network, network.learner))
        facts["reading"] = rules.reading(network, network.learner)
        reading = [textwrap.fill(line, 100) for line in facts["reading"]]
        text = "\n".join([text, "", *reading, "", *facts["text"]])
    if arguments.plot:
        from m3mpi.plots import figures
        from m3mpi.plots import networks as drawing

        check_output(Path(arguments.plot), [arguments.network])
        figures.save(drawing.overview(network, shares), Path(arguments.plot))
    return Output(facts, text)


def _described(learner: dict[str, Any]) -> str:
    """A learner's name and options. Training has multiplied an svm's gamma by its factor."""
    shown = {key: value for key, value in learner.items() if value is not None}
    if shown["name"] == "svm":
        shown.pop("gamma_factor", None)
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in shown.items()
    ).removeprefix("name ")
