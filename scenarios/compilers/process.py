"""Starts the worker, away from the network, and explains how it ended."""

import logging
import math
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import environment_limit
from hlosim.scenarios.compilers.records import (
    FAILURE,
    MANIFEST,
    REQUEST,
    STACK,
    TRACING,
    Delivery,
    Platform,
    Program,
    Request,
    unknown_flags,
)
from hlosim.scenarios.compilers.user_lines import dumped_frames, user_line

FORCED = {
    "JAX_PLATFORMS": "cpu",
    # Without these three, libtpu asks the cloud's metadata server what machine it is on.
    "TPU_SKIP_MDS_QUERY": "true",
    "TPU_ACCELERATOR_TYPE": "v5litepod-16",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
    # A hit in JAX's own cache would skip the passes, and so the dump.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
}

_NAMESPACES = (["--net"], ["--map-current-user", "--net"])
_COMPILER_PACKAGES = ("jax", "libtpu", "nvidia-", "numpy")
_UNKNOWN_FLAGS = re.compile(r"Unknown (?:flags? in \w+:|command line flag) (.*)")
_BAD_VALUE = re.compile(r"Couldn't interpret value (.*) for flag (\w+)")


LIMIT_VARIABLE = "HLOSIM_COMPILE_SECONDS"
DEFAULT_LIMIT_SECONDS = 1800
TRACE_LIMIT_VARIABLE = "HLOSIM_TRACE_SECONDS"
DEFAULT_TRACE_LIMIT_SECONDS = 120
_POLL_SECONDS = 1
_PROGRESS_SECONDS = 30
_STACK_SECONDS = 2

progress = logging.getLogger("hlosim.compiler")
"""It logs how many compiles to expect, the start of each, and the time of a long one so far."""


def environment() -> dict[str, str]:
    """Give the worker the user's environment, less what describes this machine's own TPU."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TPU_", "MEGASCALE_"))}
    return kept | FORCED


def neutral_environment() -> dict[str, str]:
    """Give an environment in which nothing but a delivery of flags steers the compiler."""
    steering = ("XLA_", "LIBTPU_", "JAX_", "TF_XLA_", "TF_CPP_")
    return {k: v for k, v in environment().items() if not k.startswith(steering)} | FORCED


def compiler_versions(platform: Platform) -> dict[str, str]:
    versions: dict[str, str] = {}
    for package in metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if name.startswith(_COMPILER_PACKAGES):
            versions.setdefault(name, package.version)
    extra, backend, pattern = (
        ("tpu", "libtpu", r"libtpu(-nightly)?")
        if platform == "tpu"
        else ("gpu", "JAX's CUDA plugin", r"jax-cuda\d+-pjrt")
    )
    has_backend = any(re.fullmatch(pattern, name) for name in versions)
    if "jax" not in versions or not has_backend:
        raise SettingError(
            f"the real compiler needs {backend if 'jax' in versions else f'jax and {backend}'}. "
            f"On Linux, run: pip install 'hlosim[{extra}]'"
        )
    return versions


def run_worker(
    worker: str,
    request: Request | Program,
    delivery: Delivery,
    variables: Mapping[str, str],
    out: Path,
) -> None:
    """Run the Python module `worker`, which leaves a manifest and its modules in `out`."""
    limit_seconds = environment_limit(LIMIT_VARIABLE, DEFAULT_LIMIT_SECONDS)
    trace_seconds = environment_limit(TRACE_LIMIT_VARIABLE, DEFAULT_TRACE_LIMIT_SECONDS)
    label = request.topology.label
    progress.info("Compiling with XLA for %s, for at most %g s.", label, limit_seconds)
    (out / REQUEST).write_bytes(pickle.dumps((request, delivery)))
    with (
        tempfile.TemporaryFile(dir=out) as log,
        subprocess.Popen(
            # -P keeps the user's folder off the path until hlosim itself has been imported.
            [*_without_network(), sys.executable, "-P", "-m", worker, str(out)],
            stdin=subprocess.PIPE,  # the worker ends when this closes, as it does even on a kill
            stdout=log,
            stderr=log,
            cwd=request.folder if isinstance(request, Request) else None,
            env=variables,
        ) as running,
    ):
        try:
            status = _wait(running, limit_seconds, trace_seconds, out / TRACING, label)
        finally:
            running.kill()
        log.seek(0)
        said = log.read().decode(errors="replace")
    (out / REQUEST).unlink()
    if (out / FAILURE).is_file():
        raise SettingError((out / FAILURE).read_text(encoding="utf-8"))
    place = _last_place(request, out / STACK)
    if status is None:
        if (out / TRACING).exists():
            raise _unreturned(limit_seconds, trace_seconds, place)
        raise SettingError(
            f"the compile for {label} was stopped at its limit of {limit_seconds:g} s. Scan over "
            f"the layers, or set {LIMIT_VARIABLE} to more."
        )
    if status or not (out / MANIFEST).is_file():
        raise _death(status, said, place)
    _check_profile(said)


def _check_profile(log: str) -> None:
    """XLA only logs that it has gone on without the profile that it was given."""
    if "failed to parse PGLE proto" in log:
        raise SettingError(
            "the compiler could not read the profile that a flag names. Give a "
            "`ProfiledInstructionsProto`, such as the profile.pbtxt that --out writes."
        )
    if log.count("PGLE profile file does not exist") > 1:  # neither as text nor as binary
        raise SettingError(
            "the folder of profiles has none that is named after this module's fingerprint. "
            "Give the flag the profile's own path."
        )


def _wait(
    running: subprocess.Popen[bytes],
    limit_seconds: float,
    trace_seconds: float,
    tracing: Path,
    label: str,
) -> int | None:
    """Give the exit status, or None for a worker that was stopped at a limit."""
    began, next_report, trace_deadline = time.monotonic(), _PROGRESS_SECONDS, math.inf
    while (spent := time.monotonic() - began) < limit_seconds:
        if is_tracing := tracing.exists():
            trace_deadline = min(trace_deadline, spent + trace_seconds)
            if spent >= trace_deadline:
                break
        if spent >= next_report:
            next_report += _PROGRESS_SECONDS
            doing = "running your code" if is_tracing else "compiling"
            progress.info("Still %s for %s, after %.0f s.", doing, label, spent)
        with suppress(subprocess.TimeoutExpired):
            return running.wait(min(_POLL_SECONDS, limit_seconds - spent))
    running.send_signal(signal.SIGUSR1)  # it writes its stack as it ends
    with suppress(subprocess.TimeoutExpired):
        running.wait(_STACK_SECONDS)
    return None


def _last_place(request: Request | Program, stack: Path) -> str:
    """Name the user's line that a worker was on when it ended, if it was on one."""
    dump = stack.read_text(errors="replace") if stack.is_file() else ""
    stack.unlink(missing_ok=True)
    return user_line(dumped_frames(dump), request.file) if isinstance(request, Request) else ""


def _unreturned(limit_seconds: float, trace_seconds: float, place: str) -> SettingError:
    seconds, variable = min((trace_seconds, TRACE_LIMIT_VARIABLE), (limit_seconds, LIMIT_VARIABLE))
    return SettingError(
        f"your code had not returned at the limit of {seconds:g} s, and was stopped.{place}\n"
        "It should only build the step, with no training loop and no wait for data or other "
        f"hosts. If it needs longer, set {variable} to more."
    )


@cache
def _without_network() -> list[str]:
    """Give the prefix that runs a command with no network, where the system allows that."""
    if unshare := shutil.which("unshare"):
        for options in _NAMESPACES:
            if not subprocess.run([unshare, *options, "true"], capture_output=True).returncode:
                return [unshare, *options]
    return []


def _death(status: int, log: str, place: str) -> SettingError:
    if status == -signal.SIGKILL or "std::bad_alloc" in log:
        return SettingError(
            "the compiler was killed, most likely because this machine ran out of memory. "
            "Scan over the layers, use fewer --jobs, or compile on a machine with more."
        )
    if unknown := _UNKNOWN_FLAGS.search(log):
        return unknown_flags(re.findall(r"(?:^|\s--|')(\w+)", unknown[1].removeprefix("--")))
    if bad := _BAD_VALUE.search(log):
        return SettingError(
            f"the flag `{bad[2]}` cannot be `{bad[1]}`. Check whether it takes a whole number, "
            "true or false, or a word."
        )
    if "Flag parsing failed" in log:
        return SettingError(
            "the compiler refused the value of a flag that takes one of a few words. Spell the "
            "word in full, as XLA does, such as WHILE_LOOP_UNROLLING_FULL_UNROLL."
        )
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    # A fatal log line comes before its stack trace.
    fatal = [line for line in lines if re.match(r"F\d{4} |ERROR: ", line)]
    said = f" It said: {(fatal or lines)[-1][:600].rstrip('.')}." if lines else ""
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    if place:
        return SettingError(f"the process died in your code ({how}).{said}{place}")
    return SettingError(
        f"the compiler's process died ({how}).{said} Check the flags, XLA_FLAGS and "
        "LIBTPU_INIT_ARGS, and that the versions are within hlosim's `tpu` or `gpu` extra."
    )
