"""python -m benchmarks [NAME ...] runs all benchmarks, or those named, and prints Markdown."""

import argparse
import os

from benchmarks import (
    boost,
    commands,
    defaults,
    deployment,
    growth,
    hosts,
    large,
    learners,
    networks,
    parallel,
    robustness,
    svm,
    symbolic,
    tables,
    validation,
)
from benchmarks.harness import markdown

FILES = [tables, growth, learners, commands, svm, networks, symbolic, parallel, large]
FILES += [boost, hosts, deployment, defaults, robustness, validation]
CASES = {case.__name__: case for file in FILES for case in file.CASES}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    # Each side gets the BLAS kernels that suit this CPU.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    for name in parser.parse_args().names or CASES:
        if name not in CASES:
            parser.error(f"choose from {', '.join(CASES)}")
        try:
            table = markdown(list(CASES[name]()))
        except FileNotFoundError as error:
            table = f"Skipped: {error}"
        print(f"### {name}\n\n{CASES[name].__doc__}\n\n{table}\n", flush=True)
