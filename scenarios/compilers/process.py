"""Starts the worker, away from the network, and explains how it ended."""

import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.compilers.records import FAILURE, MANIFEST, Platform, Request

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


def environment() -> dict[str, str]:
    """Give the worker the user's environment, less what describes this machine's own TPU."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TPU_", "MEGASCALE_"))}
    return kept | FORCED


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
            f"capture needs {backend if 'jax' in versions else f'jax and {backend}'}. "
            f"On Linux, run: pip install 'hlosim[{extra}]'"
        )
    return versions


def run_worker(program: str, request: Request, variables: Mapping[str, str], out: Path) -> None:
    """Run the Python module `program`, which leaves the files of a capture in `out`."""
    # -P keeps the user's folder off the path until hlosim itself has been imported.
    worker = [sys.executable, "-P", "-m", program, str(out)]
    ended = subprocess.run(
        [*_without_network(), *worker],
        input=pickle.dumps(request),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=request.folder,
        env=variables,
    )
    if (out / FAILURE).is_file():
        raise SettingError((out / FAILURE).read_text(encoding="utf-8"))
    if ended.returncode or not (out / MANIFEST).is_file():
        raise SettingError(_death(ended.returncode, ended.stdout.decode(errors="replace")))


def _without_network() -> list[str]:
    """Give the prefix that runs a command with no network, where the system allows that."""
    if unshare := shutil.which("unshare"):
        for options in _NAMESPACES:
            if not subprocess.run([unshare, *options, "true"], capture_output=True).returncode:
                return [unshare, *options]
    return []


def _death(status: int, log: str) -> str:
    if status == -9:
        return (
            "the compiler was killed, most likely because this machine ran out of memory. "
            "Scan over the layers, or capture on a machine with more."
        )
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    # A fatal log line comes before its stack trace.
    fatal = [line for line in lines if re.match(r"F\d{4} |ERROR: ", line)]
    said = f" It said: {(fatal or lines)[-1][:600].rstrip('.')}." if lines else ""
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return (
        f"the compiler's process died ({how}).{said} Check XLA_FLAGS and LIBTPU_INIT_ARGS, "
        "and that the versions are those of hlosim's `tpu` or `gpu` extra."
    )
