"""The commands and their arguments. Only the standard library is imported, so --help is quick."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from m3mpi import __version__
from m3mpi.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return whole_number


def _rank_counts(text: str) -> list[int]:
    try:
        return sorted(set(map(_at_least(1), text.split(","))))
    except ValueError:
        raise argparse.ArgumentTypeError("takes counts such as 1,2,4") from None


def _settings(command: Any) -> None:
    command.add_argument("--label", metavar="COL", help="the label's name, or position from 0")
    command.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="set a job key"
    )


def _job(command: Any, output: str = "NETWORK.h5", with_test: bool = True) -> None:
    command.add_argument(
        "source", metavar="SOURCE", help="a YAML job file, or a data file, folder or quoted glob"
    )
    if with_test:
        command.add_argument("--test", metavar="DATA", help="report the metrics on this file")
    command.add_argument(
        "--learner",
        metavar="NAME",
        help="svm, boost, mlp, perceptron, aq, id3, gzc or module:Class",
    )
    _settings(command)
    command.add_argument("-o", "--output", metavar=output, required=output == "DIR")


def _tries(command: Any, required: bool) -> None:
    command.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        required=required,
        metavar="KEY=V1,V2",
        help="values of a job key; repeat it to try every combination",
    )


def _folds(command: Any) -> None:
    command.add_argument(
        "--folds", type=_at_least(2), metavar="N", help="of cross-validation (default 5)"
    )


def _plot_of_answers(command: Any) -> None:
    command.add_argument(
        "--plot",
        metavar="FILE",
        help="draw the confusion matrix, and the ROC, precision-recall and calibration curves",
    )


def _network(command: Any, with_data: bool = True) -> None:
    command.add_argument("network", metavar="NETWORK.h5")
    command.add_argument(
        "--learner", metavar="module:Class", help="the plug-in that the network may import"
    )
    if with_data:
        command.add_argument("data", metavar="DATA")
        _settings(command)


def _slurm(command: Any) -> None:
    group = command.add_argument_group("Slurm")
    group.add_argument("--tasks-per-node", "--ntasks-per-node", type=_at_least(1), metavar="N")
    group.add_argument("--time", help="the limit of each run, as Slurm writes it (default 1:00:00)")
    for name in ("account", "partition", "qos"):
        group.add_argument(f"--{name}")
    group.add_argument(
        "--module", action="append", default=[], help="an environment module to load"
    )
    group.add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="as in --sbatch=--mem=8G"
    )
    group.add_argument(
        "--launcher",
        help="the command that starts the ranks, if not the usual one; {ranks} becomes their count",
    )
    group.add_argument("--dry-run", action="store_true", help="print instead of submitting")


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="m3mpi", description="Train min-max modular networks, alone or under mpirun or srun."
    )
    parser.add_argument("--version", action="version", version=f"m3mpi {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, purpose: str, handler: str = "") -> Any:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(handler=f"m3mpi.cli.{handler or name + ':run'}")
        return command

    train = add("train", "train a network, or resume training it")
    _job(train)
    train.add_argument(
        "--record", metavar="FILE", help="write each rank's and module's times as JSON"
    )

    plan = add("plan", "estimate modules, time, memory, file size and useful ranks")
    _job(plan)
    plan.add_argument("--ranks-per-node", type=_at_least(1), metavar="N")

    tune = add("tune", "choose options by cross-validation, and write the best job")
    _job(tune, "JOB.yaml")
    _tries(tune, required=True)
    _folds(tune)

    validate = add("validate", "measure a job by cross-validation")
    _job(validate, "HELD_OUT.csv", with_test=False)
    _folds(validate)
    _plot_of_answers(validate)

    predict = add("predict", "label the rows of a file")
    evaluate = add("evaluate", "compare the answers with a file's labels")
    for command in (predict, evaluate):
        _network(command)
        command.add_argument(
            "--reject",
            type=float,
            metavar="SCORE",
            help="answer unknown if the best score is lower",
        )
    predict.add_argument(
        "-o", "--output", metavar="OUT.csv", help="a .csv, .tsv, .csv.gz or .parquet file"
    )
    predict.add_argument(
        "--keep", action="append", default=[], metavar="COL", help="copy a column to the output"
    )
    predict.add_argument("--explain", action="store_true", help="add the reason for each answer")
    predict.add_argument("--scores", action="store_true", help="add each class's score")
    predict.add_argument(
        "--probabilities", action="store_true", help="add calibrated probabilities"
    )
    _plot_of_answers(evaluate)

    inspect = add("inspect", "describe a network")
    _network(inspect, with_data=False)
    inspect.add_argument("--rules", action="store_true", help="print its rules or trees")
    inspect.add_argument(
        "--plot", metavar="FILE", help="draw its columns' importances, and its tree or units"
    )

    export = add("export", "write a network as an ONNX model")
    _network(export, with_data=False)
    export.add_argument("-o", "--output", metavar="MODEL.onnx", required=True)

    extend = add("extend", "add classes, or rows of known classes")
    _network(extend)
    extend.add_argument("--test", metavar="DATA", help="report the error on this file")
    forget = add("forget", "remove a class, with its modules and rows")
    _network(forget, with_data=False)
    forget.add_argument("--class", dest="classes", action="append", required=True, metavar="LABEL")
    for command in (extend, forget):
        command.add_argument(
            "--old-data",
            action="append",
            default=[],
            metavar="PATH",
            help="a file or folder to which training data has moved",
        )
        command.add_argument("-o", "--output", metavar="NEW.h5", required=True)

    scale = add("scale", "run a scaling study and report on it", "study:scale")
    _job(scale, "DIR")
    scale.add_argument("--ranks", type=_rank_counts, required=True, metavar="1,2,4")
    scale.add_argument("--weak", action="store_true", help="grow the data with the ranks")
    scale.add_argument(
        "--repeats",
        type=_at_least(1),
        default=3,
        metavar="N",
        help="runs of each rank count (default 3)",
    )
    scale.add_argument("--slurm", action="store_true", help="submit one job for each rank count")
    _slurm(scale)
    measure = add("measure", "make the runs that a scaling study lacks", "study:measure")
    measure.add_argument("folder", metavar="DIR")
    measure.add_argument("--ranks", type=_rank_counts, required=True)
    add("report", "make tables and plots from a study's runs", "study:report").add_argument(
        "folder", metavar="DIR"
    )

    submit = add("submit", "check a job and submit it to Slurm", "study:submit")
    _job(submit)
    submit.add_argument(
        "--command",
        dest="submitted",
        choices=("train", "tune", "validate"),
        help="what the job runs; tune if --try is given, and otherwise train",
    )
    _tries(submit, required=False)
    _folds(submit)
    _plot_of_answers(submit)
    submit.add_argument("--nodes", type=_at_least(1), default=1, metavar="N")
    submit.add_argument(
        "--requeues",
        type=_at_least(0),
        metavar="N",
        help="restarts after the time limit (default 10)",
    )
    _slurm(submit)
    launcher = add(
        "launcher", "print the command that starts ranks for the MPI in use", "study:launcher"
    )
    launcher.add_argument("--ranks", type=_at_least(1), required=True)
    add("doctor", "check MPI, the nodes and the folders, alone or under a launcher").add_argument(
        "-o", "--output", default=".", metavar="DIR", help="the folder that networks will go to"
    )
    add("init", "copy an example job and batch script", "study:init").add_argument(
        "folder", nargs="?", default="."
    )
    return parser
