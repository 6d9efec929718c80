"""`m3mpi forget`."""

import os
from argparse import Namespace
from pathlib import Path

from m3mpi.cli.common import Output, listing, run_of
from m3mpi.config.options import Job
from m3mpi.editing.forget import forget
from m3mpi.model import file as network_file
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    output = Path(arguments.output)
    network_file.check_target(output, [arguments.network])
    network = network_file.load(Path(arguments.network), arguments.learner)
    for label in arguments.classes:
        network = forget(network, label, arguments.old_data, run_of(Job(), executor, reporter))
    network_file.save(network, output)
    facts = {
        "modules": network.module_count,
        "classes": network.recipe.labels,
        "digest": network.digest,
    }
    lines = {**facts, "classes": len(network.recipe.labels), "network": output}
    return Output(facts | {"output": os.fspath(output)}, listing(lines))
