"""`m3mpi plan`."""

import shutil
from argparse import Namespace
from pathlib import Path

from m3mpi.cli.common import Output, job_tree, listing, megabytes, run_of
from m3mpi.cli.train import read_job
from m3mpi.config import jobfile
from m3mpi.config.options import Job
from m3mpi.errors import InputError
from m3mpi.model import budget
from m3mpi.reporting import Reporter, duration, plural
from m3mpi.runtime.executor import Executor
from m3mpi.training import timing
from m3mpi.training.blueprint import Blueprint
from m3mpi.training.run import Run
from m3mpi.training.train import design_for


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    job = jobfile.to_job(job_tree(arguments))
    run = run_of(job, executor, reporter)
    blueprint = _blueprint(job, run)
    ranks = arguments.ranks_per_node
    node = (ranks, job.threads or 1) if ranks else (executor.node_ranks, executor.threads[0])
    needed, obstacle = blueprint.needs(run, node) if ranks else blueprint.least_needs(run), None
    try:
        budget.check(needed, job.memory_mb, free_disk(job))
    except InputError as error:
        obstacle = str(error)
    if remark := budget.idle_ranks(needed.useful_ranks, max(node[0], executor.size)):
        reporter.say(remark)
    seconds = None if obstacle else timing.training_seconds(blueprint)
    place = "on disk" if needed.on_disk else "in memory"
    cells = f" in {needed.cells} cells" * (needed.cells > 1)
    lines = {
        "modules": f"{needed.modules}, from {needed.subsets} subsets{cells}",
        "rows per module": f"{needed.fewest_rows} to {needed.most_rows}",
        "memory per node": f"about {megabytes(needed.memory_bytes)} with {plural(node[0], 'rank')}",
        "encoded rows": f"{megabytes(needed.data_bytes)}, {place}",
        "network file": f"about {megabytes(needed.file_bytes)}",
        "training time": "-" if seconds is None else f"{_roughly(seconds)} on one core",
        "useful ranks": f"up to about {needed.useful_ranks}",
        "fits here": f"no: {obstacle}" if obstacle else "yes",
    }
    if choice := blueprint.recipe.choice:
        lines["chosen"] = choice.described
    return Output(needed._asdict() | {"seconds": seconds, "fits": obstacle is None}, listing(lines))


def needs_of(job: Job, run: Run, node: tuple[int, int]) -> budget.Budget:
    """Reads and sizes a job, for so many ranks on a node and threads of each."""
    return _blueprint(job, run).needs(run, node)


def _blueprint(job: Job, run: Run) -> Blueprint:
    return Blueprint.of(*design_for(read_job(job, run)[0], job, run))


def _roughly(seconds: float) -> str:
    return "under 0.01 s" if seconds < 0.01 else f"about {duration(seconds)}"


def free_disk(job: Job) -> int:
    return shutil.disk_usage(next(p for p in Path(str(job.output)).parents if p.exists())).free
