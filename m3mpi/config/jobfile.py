"""Job files, and the settings of the command line that override them."""

import copy
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from m3mpi.config.options import DEFAULT_LEARNER, GENERATED, Job, convert
from m3mpi.errors import MAX_JOB_BYTES, MAX_JOB_DEPTH, InputError

PATH_KEYS = ("data.train", "data.test", "data.folder", "output")
_LEARNER_NAMES = ("learner", "learner.name")
_SCALARS = {
    "null": r"~|null|",
    "bool": r"true|false|True|False",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
}


class _Loader(yaml.SafeLoader):
    """YAML without its surprises: 1e-3 is a number, `no` is a word, and keys are always text."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own attribute)
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{_SCALARS[tag]})$")) for tag in _SCALARS
        ]
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        values = {}
        for key, value in node.value:
            if not isinstance(key.value, str) or key.value in values:
                raise yaml.MarkedYAMLError(None, None, "a repeated or nested key", key.start_mark)
            values[key.value] = self.construct_object(value, deep=True)
        return values


def parse(text: str | bytes, where: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_JOB_DEPTH:
                raise InputError(f"{where} is nested more than {MAX_JOB_DEPTH} deep")
            if isinstance(event, yaml.AliasEvent):
                raise InputError(f"{where}: YAML aliases such as *{event.anchor} are not read")
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{where}, line {line}: {error.problem}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{where}: {str(error).splitlines()[0]}") from None


def parse_value(text: str) -> Any:
    """A value from the command line. What is not a number, list or mapping stays as typed."""
    if re.fullmatch("|".join(filter(None, _SCALARS.values())), text) or text[:1] in "[{\"'":
        return parse(text, repr(text)) if text else text
    return text


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    values = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
        values[key.strip()] = parse_value(value)
    return values


def overridden(tree: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A copy of a job's nested keys, with dotted keys such as `learner.C` set."""
    tree = copy.deepcopy(tree)
    # A learner is named first, since that drops the options of the one before.
    for path, value in sorted(settings.items(), key=lambda s: s[0] not in _LEARNER_NAMES):
        *sections, key = ["learner", "name"] if _names_learner(path, value) else path.split(".")
        inner = tree
        for section in sections:
            if not isinstance(inner.get(section), dict):
                inner[section] = {}
            inner = inner[section]
        before = str(inner.get("name", DEFAULT_LEARNER))
        if [*sections, key] == ["learner", "name"] and before.lower() != str(value).lower():
            inner.clear()  # the options were another learner's
        inner[key] = value
    return tree


def _names_learner(key: str, value: Any) -> bool:
    return key == "learner" and isinstance(value, str)


def to_job(tree: dict[str, Any]) -> Job:
    """Checks a job, after spelling out the short forms that people type."""
    tree = {key: copy.copy(value) for key, value in tree.items() if value is not None}
    if isinstance(tree.get("checkpoint"), bool):
        tree["checkpoint"] = {"enabled": tree["checkpoint"]}
    data = tree.get("data")
    for key in ("ignore", "numeric", "categorical", "missing") if isinstance(data, dict) else ():
        value = tree["data"].get(key, [])
        if value is None:
            del tree["data"][key]
        elif not isinstance(value, list) and not (
            key == "categorical" and value in ("auto", "all")
        ):
            tree["data"][key] = value = list(map(parse_value, str(value).split(",")))
        if key == "missing" and value:
            tree["data"][key] = ["null" if marker is None else str(marker) for marker in value]
    return convert(tree, Job)


def is_job_file(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def read_tree(source: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The job that a job file or a data file stands for, with its paths made absolute."""
    if is_job_file(source):
        tree, home = _read_job_file(Path(source)), Path(source).parent
    else:
        tree, home = {"data": {"train": located(source, Path())}}, Path()
    # The file's paths are relative to the file, and typed ones to where they were typed.
    typed = dict(settings)
    for key in PATH_KEYS:
        if typed.get(key) is not None:
            typed[key] = located(
                typed[key] if isinstance(typed[key], list) else str(typed[key]), Path()
            )
    tree = overridden(tree, typed)
    job = to_job(tree)
    if not job.data.train:
        raise InputError(f"{source}: data.train is required")
    folder = home / os.path.expanduser(tree["data"].pop("folder", ""))
    tree["data"]["train"] = located(job.data.train, folder)
    if job.data.test:
        tree["data"]["test"] = located(job.data.test, folder)
    tree["output"] = located(job.output, home) if job.output else located(_output(source), Path())
    return tree


def _output(source: str) -> str:
    """The default output. run.v2.csv.gz gives run.v2.h5, so as not to replace run.v1.h5."""
    if source.startswith(GENERATED):
        return f"{source.partition(':')[0]}.h5"
    path = Path(os.path.abspath(source))
    while not path.exists() and re.search(r"[*?[]", str(path)):  # A glob's folder names it.
        path = path.parent
    return Path(re.sub(r"(?i)\.(gz|bz2|xz|zst)$", "", path.name) or "network").stem + ".h5"


def _read_job_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_JOB_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_JOB_BYTES:
        raise InputError(f"{path} is larger than a job file may be ({MAX_JOB_BYTES} bytes)")
    tree = parse(text, str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} is not a job: it should hold keys such as data and learner")
    if _names_learner("learner", tree.get("learner")):
        tree["learner"] = {"name": tree["learner"]}
    return tree


def located(path: Any, folder: Path) -> Any:
    """A path or a list of them, made absolute."""
    if isinstance(path, list):
        return [located(str(entry), folder) for entry in path]
    return (
        path if path.startswith(GENERATED) else os.path.abspath(folder / os.path.expanduser(path))
    )


def dump(tree: dict[str, Any]) -> str:
    class Dumper(yaml.SafeDumper):
        yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    return yaml.dump(tree, Dumper=Dumper, sort_keys=False, allow_unicode=True)
