"""A plan on two Dask workers against one, on this machine's loopback.

usage: dask_plan.py

Each cluster is new, so that no worker has anything cached. Its start is not timed.
"""

import time
from typing import Any

from distributed import Client, LocalCluster

import hlosim

PLAN = {
    "workload": {"transformer": {"model": "llama3-70b", "sequence": 8192, "batch": 4096}},
    "plan": {"hardware": ["h100", "v5p"], "chips": [256, 512], "mesh": {"pp": [1]}},
}


def load_simulator() -> None:
    import hlosim.scenarios.running.jobs  # noqa: F401


def timed_plan(workers: int) -> tuple[float, Any]:
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client:
        client.run(load_simulator)
        began = time.perf_counter()
        points = hlosim.plan(PLAN, dask=cluster.scheduler_address)
        return time.perf_counter() - began, points


def main() -> None:
    load_simulator()
    (one, expected), (two, points) = timed_plan(1), timed_plan(2)
    if not points.equals(expected):
        raise SystemExit("The two plans differ.")
    print(
        f"A plan of {len(points)} points takes {one:.1f} s on one Dask worker and {two:.1f} s on "
        f"two, which is {one / two:.2f} times as fast."
    )


if __name__ == "__main__":
    main()
