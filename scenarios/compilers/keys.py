"""The text from which the cache's keys are hashed.

Users' stored entries are found by this text, so it is written out here and does not follow the
names in the code. To change it needs a new `CAPTURE_FORMAT`, or a new format of compiles.
"""

import sys
from collections.abc import Mapping

from hlosim.scenarios.compilers.records import Delivery, Program, Request, Topology

# Read by compiled code or at start-up, where the worker cannot see it happen.
_VARIABLES = ("XLA_", "LIBTPU_", "JAX_", "TF_XLA_", "CUDA_", "NVIDIA_", "PYTHON")


def capture_key(
    request: Request,
    delivery: Delivery,
    versions: Mapping[str, str],
    environment: Mapping[str, str],
) -> str:
    variables = sorted(pair for pair in environment.items() if pair[0].startswith(_VARIABLES))
    # A capture outlives an upgrade of hlosim, so this is the release that made the format.
    packages = sorted({**versions, "hlosim": "0.1.0"}.items())
    text = (
        f"(Request(file={request.file!r}, function={request.function!r}, "
        f"arguments={request.arguments!r}, folder={request.folder!r}, "
        f"topology={_topology(request.topology)}), {packages}, {variables}, "
        f"{sys.prefix!r}, {sys.version!r})"
    )
    return text if delivery == Delivery() else f"({text}, {_delivery(delivery)})"


def compile_key(program: Program, delivery: Delivery, versions: Mapping[str, str]) -> str:
    return (
        f"(Program(text={program.text!r}, topology={_topology(program.topology)}, "
        f"replicas={program.replicas}, partitions={program.partitions}, "
        f"is_partitioned={program.is_partitioned}, "
        f"argument_attributes={program.argument_attributes}, "
        f"result_attributes={program.result_attributes}), "
        f"{_delivery(delivery)}, {sorted(versions.items())})"
    )


def _topology(topology: Topology) -> str:
    return (
        f"Topology(platform={topology.platform!r}, name={topology.name!r}, "
        f"options={topology.options}, devices={topology.devices}, label={topology.label!r})"
    )


def _delivery(given: Delivery) -> str:
    return f"Delivery(variables={given.variables}, options={given.options}, files={given.files})"
