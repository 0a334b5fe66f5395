"""Compile `jax_programs.py` for H100s with the installed JAX, and record what XLA made.

usage: record_programs.py [--out FOLDER] [--dumps FOLDER] [NAME...]

It needs the gpu extra, and no GPU. `tests/data/README.md` describes the files.
"""

import argparse
import gzip
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from hlosim.scenarios.compilers.process import FORCED
from hlosim.scenarios.compilers.topologies import topology_of
from hlosim.scenarios.compilers.xla import compile_only_devices
from hlosim.sim.hardware.files import load_hardware

RECORDS = Path(__file__).parent.parent / "tests" / "data" / "programs"


def record(name: str, devices: list, out: Path, dump: Path) -> None:
    import jax
    from jax_programs import PROGRAMS

    make, axes = PROGRAMS[name]
    count = int(np.prod(axes))
    step, arguments = make(jax.sharding.Mesh(np.reshape(devices[:count], axes), ("data", "model")))
    options = {
        "xla_gpu_autotune_level": 0,
        "xla_dump_to": str(dump),
        "xla_dump_hlo_as_text": True,
        "xla_dump_large_constants": True,
        "xla_dump_hlo_pass_re": "spmd-partitioning",
    }
    executable = step.lower(*arguments).compile(compiler_options=options)
    before = "*.after_spmd-partitioning.*txt" if count > 1 else "*.before_optimizations.txt"
    texts = {"before": max(dump.glob(before)).read_text(), "finished": executable.as_text()}
    for stage, text in texts.items():
        (out / f"{name}.{stage}.hlo.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    analysis = executable.memory_analysis()
    memory = {key: getattr(analysis, key) for key in dir(analysis) if key.endswith("_in_bytes")}
    facts = {"jax": jax.__version__, "hardware": f"h100:{count}", "memory": memory}
    (out / f"{name}.json").write_text(json.dumps(facts, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, default=RECORDS)
    parser.add_argument("--dumps", type=Path, help="keep XLA's dumps, with its buffer assignment")
    arguments = parser.parse_args()
    os.environ.update(FORCED)  # before jax is imported
    import jax
    from jax_programs import PROGRAMS

    # Source lines would bring in this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    devices = compile_only_devices(topology_of(load_hardware("h100:8")))
    release = "jax-" + ".".join(jax.__version__.split(".")[:2])
    (out := arguments.out / release).mkdir(parents=True, exist_ok=True)
    for name in arguments.names or PROGRAMS:
        with tempfile.TemporaryDirectory() as scratch:
            record(name, devices, out, (arguments.dumps or Path(scratch)) / release / name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
