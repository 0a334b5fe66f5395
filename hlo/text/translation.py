"""Has jaxlib translate StableHLO and protos to HLO, in a process with capped memory and time.

jaxlib aborts on some damaged files, and one proto from 2024 takes jaxlib 0.10.2 to 22 GB.
"""

import json
import math
import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import ParseError, SettingError
from hlosim.hlo.support.reading import environment_limit
from hlosim.hlo.text.manual_regions import per_device
from hlosim.hlo.text.other_formats import HOW_TO_DUMP
from hlosim.hlo.text.parser import parse_module

MEMORY_VARIABLE, DEFAULT_GIB = "HLOSIM_READ_GIB", 4
TIME_VARIABLE, DEFAULT_SECONDS = "HLOSIM_READ_SECONDS", 60
_LARGEST_CAP = 1e6

SourceForm = Literal["stablehlo", "proto"]
_DESCRIPTIONS = {"stablehlo": "is StableHLO", "proto": "holds a binary proto of HLO"}
_WORKER = Path(__file__).with_name("jaxlib_worker.py")
_FOREIGN_OPERATION = re.compile(r":(\d+):\d+\W+(?:error: )?Dialect .* for custom op '([\w.]+)'")
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|MemoryError|out of memory|[Aa]llocation failed|[Cc]annot allocate|failed to map"
)


def translate(form: SourceForm, data: bytes, source: str) -> Module:
    """Read StableHLO, as text or bytecode, or a bare `HloModuleProto`."""
    name = source or "the input"
    text = _run_jaxlib(form, data, name)
    # StableHLO with no debug information has only its own lines to point at.
    text = text.replace('source_file="-"', f"source_file={json.dumps(Path(name).name)}")
    module = parse_module(text, f"the HLO that jaxlib made of {name}")
    module.source = source
    for instruction in module.instructions():
        instruction.line = 0  # a line of a text that the user never sees
    return per_device(module)


def _run_jaxlib(form: SourceForm, data: bytes, name: str) -> str:
    subject = f"{name} {_DESCRIPTIONS[form]}"
    if not find_spec("jaxlib"):
        raise SettingError(
            f"{subject}, which needs jaxlib. Run `pip install 'hlosim[jax]'`, or give HLO text. "
            f"{HOW_TO_DUMP}"
        )
    gib = min(environment_limit(MEMORY_VARIABLE, DEFAULT_GIB), _LARGEST_CAP)
    seconds = min(environment_limit(TIME_VARIABLE, DEFAULT_SECONDS), _LARGEST_CAP)
    caps = [str(int(gib * 2**30)), str(math.ceil(seconds))]
    # The user's flags are for another jaxlib, and each thread's stack would count as memory.
    variables = os.environ | {"XLA_FLAGS": "", "OPENBLAS_NUM_THREADS": "1"}
    too_slow = ParseError(
        f"{subject}, and jaxlib was stopped at its limit of {seconds:g} s to read it. Set "
        f"{TIME_VARIABLE} to more, or give HLO text. {HOW_TO_DUMP}"
    )
    try:
        done = subprocess.run(
            [sys.executable, "-P", str(_WORKER), form, *caps],
            input=data,
            capture_output=True,
            timeout=seconds,
            env=variables,
        )
    except subprocess.TimeoutExpired:
        raise too_slow from None
    if not done.returncode:
        return done.stdout.decode()
    if done.returncode == -signal.SIGXCPU:
        raise too_slow
    log = done.stderr.decode(errors="replace")
    if done.returncode == -signal.SIGKILL or _OUT_OF_MEMORY.search(log):
        raise ParseError(
            f"{subject}, and jaxlib went over its limit of {gib:g} GiB of memory to read it, as it "
            f"does on some protos of an older XLA. Set {MEMORY_VARIABLE} to more, or give HLO "
            f"text. {HOW_TO_DUMP}"
        )
    if done.returncode == -signal.SIGSEGV:  # as it does where it does not check an allocation
        raise ParseError(
            f"{subject} that jaxlib cannot read: it crashed. Either the file is damaged, or jaxlib "
            f"went over its limit of {gib:g} GiB of memory. Set {MEMORY_VARIABLE} to more, or give "
            f"HLO text. {HOW_TO_DUMP}"
        )
    if foreign := _FOREIGN_OPERATION.search(log):
        raise ParseError(
            f"{subject}, but line {foreign[1]} has `{foreign[2]}`, of a dialect that XLA does not "
            "read. Give the module after its last pass, as it is handed to XLA, or the dump from "
            "XLA_FLAGS=--xla_dump_to=DIR."
        )
    raise ParseError(
        f"{subject} that jaxlib cannot read: {_reason(done.returncode, log)}. It is damaged or cut "
        f"off, or from a version of JAX far from the one installed. {HOW_TO_DUMP}"
    )


def _reason(status: int, log: str) -> str:
    """Pick jaxlib's own words out of its log, on one line and without control characters."""
    said = re.search(r"^(?:REFUSED \w+: |F\d{4} .*?\] )(?:[A-Z_]+: )?(.+(?:\n.+)?)", log, re.M)
    if not said:
        return f"it crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
    words = re.sub(r'(?:loc\()?"?-"?:(\d+):\d+\)?', r"line \1", " ".join(said[1].split()))
    words = re.sub(r"(?:line |<unknown>:)0: ", "", words)  # bytecode has no lines
    return "".join(filter(str.isprintable, words[:300])).rstrip(".")
