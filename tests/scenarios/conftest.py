"""A real Dask cluster, on loopback."""

import json
import subprocess
import sys
import time

import pytest


@pytest.fixture
def dask_cluster(tmp_path, request, monkeypatch):
    for name, value in getattr(request, "param", {}).items():
        monkeypatch.setenv(name, value)
    pytest.importorskip("distributed", reason="needs the extra `dask`")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    file, processes = elsewhere / "scheduler.json", []

    def start(role, *options):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{role}",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", file, *options]
        processes.append(subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", elsewhere)
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        yield json.loads(file.read_text())["address"], processes
    finally:
        for each in processes:
            each.kill()
            each.wait()
