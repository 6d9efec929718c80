"""`m3mpi extend`."""

from argparse import Namespace
from pathlib import Path

import msgspec

from m3mpi.checkpoint.folder import Checkpoint
from m3mpi.cli.common import Output, job_for_network, run_of
from m3mpi.cli.loading import announce_compiling
from m3mpi.cli.train import conclude, read_test
from m3mpi.config import jobfile
from m3mpi.config.options import Validation
from m3mpi.editing import extend
from m3mpi.editing.recorded import recorded_datasets
from m3mpi.errors import some
from m3mpi.model import file as network_file
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    announce_compiling(reporter)
    output, source = Path(arguments.output), jobfile.located(arguments.data, Path())
    with executor.timeline.phase("read"):
        network = network_file.load(Path(arguments.network), arguments.learner)
    extend.check_modular(network)
    recorded = network.recipe.files
    network_file.check_target(output, [arguments.network, source, arguments.test, *recorded])
    weight = network.recipe.sources[-1].options.weight
    reading = msgspec.structs.replace(network.reading, train=source, weight=weight)
    job = job_for_network(
        arguments, reading, network.recipe, ("data.ignore", "data.numeric", "data.categorical")
    )
    schema = network.encoding.schema
    classes = network.plan.classes
    group, validation = network.recipe.decompose.group, network.recipe.validation or Validation()
    with Checkpoint(output, job.checkpoint, reporter.warn) as checkpoint:
        run = run_of(job, executor, reporter, checkpoint)
        with executor.timeline.phase("read"):
            dataset, test = (
                run.reader.further(source, schema, job.data, classes, group, validation),
                None,
            )
            reporter.say(f"{dataset.source}: {dataset.describe()}")
            if added := dataset.schema.added[len(schema.added) :]:
                reporter.say(f"new columns: {some(map(dataset.schema.name, added))}")
            if arguments.test:
                known = list(dict.fromkeys([*classes, *dataset.classes.keys]))
                test = read_test(arguments.test, job.data, dataset, known, run)
            old = recorded_datasets(network, run.reader, arguments.old_data)
        return conclude(extend.extend(network, old, dataset, job, run), checkpoint, test, run)
