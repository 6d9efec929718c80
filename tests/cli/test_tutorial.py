"""docs/tutorial.md, followed from top to bottom as a reader would."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, run

BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What depends on the machine or on a learner's rounding: digests, sizes, threads, the detail of
# a reason, and every number with a fraction, such as a time.
VARYING = re.compile(r"[0-9a-f]{64}|\d+ MB|\d+ threads?|(?<= beats ).*|\d+\.\d+")


def steady(text):
    return [" ".join(VARYING.sub("#", line).split()) for line in text.splitlines()]


def shows(shown, printed):
    """`...` stands for any lines if it is alone on its own, and else for any part of a line."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in steady(shown)
    )
    return bool(re.fullmatch(pattern, "".join(line + "\n" for line in steady(printed))))


def pretend_slurm():
    """An environment whose sbatch accepts any script, so that no real job is ever queued."""
    sbatch = Path("bin/sbatch").absolute()
    sbatch.parent.mkdir()
    sbatch.write_text("#!/bin/sh\ncat >/dev/null\necho 4242\n")
    sbatch.chmod(0o755)
    return {"PATH": f"{sbatch.parent}{os.pathsep}{os.environ['PATH']}"}


def typed(command, slurm):
    match shlex.split(command):
        case ["m3mpi", "submit", *words]:
            return run("submit", *words, env=slurm)
        case ["m3mpi", *words]:
            return run(*words)
        case ["mpiexec", "-n", ranks, "m3mpi", *words]:
            return run(*words, ranks=int(ranks))
        case ["python", *words]:
            return run(*words, program=[sys.executable])
        case [("head" | "cmp") as program, *words]:
            return run(*words, program=[program])
    pytest.fail(f"this test cannot run {command!r}")


def test_every_command_of_the_tutorial_prints_what_it_shows():
    slurm, commands = pretend_slurm(), []
    for name, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language != "console":
            assert name, f"this is neither a session nor a file to save:\n{text}"
            Path(name).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            done = typed(command, slurm)
            assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
            # Progress comes before results. Only a first run speaks of compiling.
            printed = re.sub(r"(?m)^compiling.*\n", "", done.stderr) + done.stdout
            assert shows(shown, printed), f"{command}\nshows\n{shown}\nbut printed\n{printed}"
            commands += re.findall(r"m3mpi (\w+)", command)
    assert {"plan", "train", "inspect", "evaluate", "predict", "submit"} <= set(commands)


def test_only_what_varies_is_overlooked():
    shown = "modules  3\n...\ntime  0.01 s in .../a.h5\n"
    assert shows(shown, "modules 3\nmore\ntime 12.5 s in /home/a.h5\n")
    assert not shows(shown, "modules 4\ntime 0.01 s in /home/a.h5\n")
    assert not shows(shown, "modules 3\n")
    assert not shows("", "a warning\n")
