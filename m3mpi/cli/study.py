"""The commands around clusters and studies: init, launcher, submit, scale, measure and report."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from m3mpi.cli import parser
from m3mpi.cli.common import Output, check_plot, columns, job_tree, run_of
from m3mpi.cluster import batch
from m3mpi.cluster.launcher import command as launch_command
from m3mpi.config import jobfile
from m3mpi.config.options import Job
from m3mpi.errors import InputError
from m3mpi.io.files import shipped, write_text, writing
from m3mpi.limits import MB
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime.executor import Executor
from m3mpi.studies import study
from m3mpi.studies.queueing import Queueing

if TYPE_CHECKING:
    from m3mpi.model.budget import Budget

WARNING_SECONDS = 120
_COMPILER_MB = 512


def init(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    folder = Path(arguments.folder)
    sources = [shipped("jobs") / "digits.yaml", shipped("slurm") / "train.sbatch"]
    copies = {folder / source.name: source.read_text() for source in sources}
    for path, text in copies.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
            raise InputError(f"{path} exists already; move it, or name another folder")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in copies.items():
        write_text(path, text)
    job, script = (shlex.quote(str(path)) for path in copies)
    tries = f"mpiexec -n 2 m3mpi train {job}", f"sbatch --mem=2G {script} {job}"
    text = "\n  ".join([f"wrote {job} and {script}; try", *tries])
    return Output({"files": list(map(str, copies))}, text)


def launcher(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    words = launch_command(arguments.ranks)
    return Output({"command": words}, shlex.join(words))


def _site(arguments: Namespace) -> batch.Site:
    named = {name: getattr(arguments, name) for name in ("account", "partition", "qos", "time")}
    options = {name: value for name, value in named.items() if value}
    options |= dict(map(batch.sbatch_option, arguments.sbatch))
    site = batch.Site(options, arguments.module, {})
    batch.seconds_of(site.time)
    return site


def _check_input(job: Job, ranks_per_node: int, executor: Executor, reporter: Reporter) -> Budget:
    """Finds now what would otherwise fail after the wait in the queue."""
    from m3mpi.cli.plan import free_disk, needs_of
    from m3mpi.model import budget

    needed = needs_of(job, run_of(job, executor, reporter), (ranks_per_node, job.threads or 1))
    # This machine's memory says nothing about the nodes', so only memory_mb can limit the job.
    budget.check(needed, job.memory_mb or 2**40, free_disk(job))
    size = needed.memory_bytes // MB
    reporter.say(f"{plural(needed.modules, 'module')}, in about {size} MB on a node")
    return needed


def _memory_mb(job: Job, needed: Budget) -> int:
    """What to ask for: well above the estimate, since Slurm kills a job that outgrows it."""
    return job.memory_mb or 2 * (needed.memory_bytes // MB) + _COMPILER_MB


def _submitted_words(arguments: Namespace) -> list[str]:
    """The command that the job runs, with those of these arguments that are meant for it."""
    command = arguments.submitted or ("tune" if arguments.tries else "train")
    names = "test", "learner", "label", "output", "folds", "plot"
    flags = [(name, getattr(arguments, name)) for name in names]
    flags += [("set", setting) for setting in arguments.set]
    flags += [("try", values) for values in arguments.tries or ()]
    words = [f"--{name}={value}" for name, value in flags if value is not None]
    return [command, *words, "--", arguments.source]


def _job_and_output(words: list[str]) -> tuple[Job, Path | None]:
    """Refuses the arguments that the command itself would."""
    from m3mpi.io import predictions
    from m3mpi.model import file as network_file
    from m3mpi.training.tune import settings_of

    arguments, strays = parser.build().parse_known_args(words)
    if strays:
        raise InputError(f"{words[0]} takes no {strays[0].partition('=')[0]}; see --command")
    tree = job_tree(arguments, names_output=arguments.command == "train")
    job = jobfile.to_job(tree)
    inputs = [arguments.source, job.data.train, job.data.test]
    if arguments.command == "train":
        network_file.check_target(Path(str(job.output)), inputs)
        return job, Path(str(job.output))
    output = Path(arguments.output) if arguments.output else None
    if output:
        network_file.check_other_output(output, inputs)
    if arguments.command == "tune":
        settings_of(tree, arguments.tries)
        if output and not jobfile.is_job_file(output.name):
            raise InputError(f"tune writes a job file, so {output} must end in .yaml")
    else:
        check_plot(arguments.plot, [*inputs, arguments.output])
        if output:
            predictions.check_suffix(output)
    return job, output


def submit(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    from m3mpi.model.budget import idle_ranks

    words, site = _submitted_words(arguments), _site(arguments)
    (job, output), tasks = _job_and_output(words), arguments.tasks_per_node or 2
    needed = _check_input(job, tasks, executor, reporter)
    if words[0] == "train" and (remark := idle_ranks(needed.useful_ranks, arguments.nodes * tasks)):
        reporter.say(remark)
    if arguments.launcher:
        site.variables["M3MPI_LAUNCHER"] = arguments.launcher
    if arguments.requeues is not None:
        site.variables["M3MPI_REQUEUES"] = str(arguments.requeues)
    warning = min(WARNING_SECONDS, batch.seconds_of(site.time) // 2 or WARNING_SECONDS)
    options: batch.Directives = {
        "job-name": batch.job_name(output.stem if output else words[0]),
        "nodes": str(arguments.nodes),
        "ntasks-per-node": str(tasks),
        "signal": f"B:USR1@{warning}",
        **({"cpus-per-task": str(job.threads)} if job.threads else {}),
        **({} if site.sets_memory else {"mem": f"{_memory_mb(job, needed)}M"}),
    }
    script = batch.fill("train.sbatch", site, options, words)
    if arguments.dry_run:
        return Output({"script": script}, script.rstrip())
    number = batch.submit(script, site, options)
    return Output(
        {"job_id": number, "output": output and str(output)},
        f"submitted job {number}, which writes {output or 'its results to its log'}",
    )


def scale(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    _refuse_launcher(executor)
    folder, tree = Path(arguments.output).absolute(), job_tree(arguments, names_output=False)
    del tree["output"]
    asked = study.Study(
        tree, arguments.ranks, arguments.repeats, arguments.weak, arguments.launcher
    )
    whole, site, rank_mb = asked.continuing(folder), _site(arguments), None
    if arguments.slurm:
        smallest = whole.job_for(whole.ranks[0]) | {"output": str(folder / "network.h5")}
        job = jobfile.to_job(smallest)
        rank_mb = _memory_mb(job, _check_input(job, 1, executor, reporter))
    whole.write(folder)
    if arguments.slurm or arguments.dry_run:
        return _queue(arguments, Queueing(whole, folder, site, rank_mb))
    study.measure(whole, folder, arguments.ranks, reporter)
    return _report(folder)


def _queue(arguments: Namespace, queueing: Queueing) -> Output:
    jobs = queueing.jobs(arguments.ranks, arguments.tasks_per_node)
    scripts = {ranks: queueing.measuring(ranks, shape) for ranks, shape in jobs.items()}
    hours = sum(scripts) * batch.seconds_of(queueing.site.time) / 3600
    is_limited = hours > 0 or not scripts
    cost = f"for at most {hours:.3g} core-hours" if is_limited else "with no time limit"
    summary = f"{plural(len(scripts), 'size')} to run, {cost}"
    if scripts and not queueing.site.sets_sharing:
        summary += ", plus the idle cores of their nodes, which they do not share"
    facts = {"sizes": list(scripts), "core_hours": hours if is_limited else None}
    if arguments.dry_run:
        shown = scripts.values() if arguments.slurm else ()
        return Output(facts | {"scripts": scripts}, "\n".join([*shown, f"# {summary}"]))
    ids = queueing.submit(jobs)
    text = f"{summary}\nsubmitted {', '.join(ids)}; the last writes {queueing.folder}/report.html"
    return Output(facts | {"job_ids": ids}, text)


def _refuse_launcher(executor: Executor) -> None:
    if executor.size > 1:
        raise InputError("a study launches its own runs; start it without mpirun or srun")


def measure(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    _refuse_launcher(executor)
    folder = Path(arguments.folder).absolute()
    study.measure(study.Study.read(folder), folder, arguments.ranks, reporter)
    return Output({"ranks": arguments.ranks}, "")


def report(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    return _report(Path(arguments.folder))


def _report(folder: Path) -> Output:
    from m3mpi.studies.report import write

    facts, table = write(folder)
    crowded = ["* oversubscribed"] * any(point["oversubscribed"] for point in facts["points"])
    return Output(
        facts,
        "\n".join([columns(table), *crowded, *facts["conclusions"], f"wrote {facts['report']}"]),
    )
