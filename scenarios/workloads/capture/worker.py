"""The process that runs the user's code: a request comes in, and a folder of files goes out."""

import os
from pathlib import Path

from hlosim.scenarios.compilers import xla
from hlosim.scenarios.compilers.inputs import Watcher
from hlosim.scenarios.compilers.process import FORCED
from hlosim.scenarios.compilers.records import Delivery, Request
from hlosim.scenarios.compilers.worker import add_variables, serve, write_entry
from hlosim.scenarios.workloads.capture import user_code


def _capture(request: Request, delivery: Delivery, out: Path) -> None:
    watcher = Watcher()
    # Before the compiler starts, since a script often sets its flags as it is imported.
    function = user_code.load_function(request)
    os.environ.update(FORCED)
    add_variables(delivery)
    devices = xla.compile_only_devices(request.topology)
    lowered = user_code.lower(function, list(devices), request)
    inputs = watcher.stop()
    compiled = xla.compile_lowered(lowered, request.topology, devices, delivery.options, out)
    write_entry(compiled, inputs, f"{request.file}:{request.function}", request.topology, out)


if __name__ == "__main__":
    serve(_capture)
