"""`m3mpi export`."""

from argparse import Namespace
from pathlib import Path

from m3mpi.cli.common import Output, listing, megabytes
from m3mpi.errors import InputError, some
from m3mpi.io.files import replacing
from m3mpi.model import file as network_file
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    from m3mpi.export.model import input_types, to_onnx

    output = Path(arguments.output)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"export writes ONNX, so {output} must end in .onnx")
    network_file.check_other_output(output, [arguments.network])
    network = network_file.load(Path(arguments.network), arguments.learner)
    model = to_onnx(network, network.typed_labels)
    with replacing(output) as draft:
        size = draft.write_bytes(model.SerializeToString())
    inputs = [end.name for end in model.graph.input]
    outputs, types = [end.name for end in model.graph.output], input_types(model)
    facts = {"inputs": inputs, "outputs": outputs, "classes": network.recipe.labels, "bytes": size}
    lines = {
        "inputs": some(inputs, 20),
        "their types": some(types.values(), 20),
        "outputs": some(outputs),
        "model": f"{output}, {megabytes(size)}",
    }
    return Output(facts | {"input_types": types, "output": str(output)}, listing(lines))
