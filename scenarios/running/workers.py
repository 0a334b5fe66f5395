"""Where points run: in this process, on local ones, or on a Dask cluster."""

import asyncio
import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from typing import Any, Protocol

import loky  # unlike multiprocessing, it does not run the user's script again

from hlosim.hlo.support.errors import HlosimError, SettingError
from hlosim.scenarios.running.jobs import Failure, Job, run_point
from hlosim.scenarios.workloads.programs import ModuleCache, SharedProgram
from hlosim.sim.result import Result

Task = tuple[SharedProgram, Job]
Outcome = Result | Failure

_WORTH_PROCESSES_SECONDS = 4
_DASK_PATIENCE_SECONDS = 15


class SchedulerLostError(HlosimError):
    """The Dask scheduler has gone. No point is to blame, so the whole sweep stops."""


@dataclass
class Workers:
    """The place where points run: local processes, or a Dask cluster."""

    jobs: int | None = None
    """The number of processes. None is one a core, unless the points are too quick to need them.

    On Dask it is the most points in flight, and None is no limit.
    """
    dask: str | None = None
    _pool: "_Pool | None" = field(default=None, init=False, repr=False, compare=False)
    _is_kept: bool = field(default=False, init=False, repr=False, compare=False)
    _own_seconds: float = field(default=0, init=False, repr=False, compare=False)
    """The time of earlier runs in this process. A search's rounds add up to being worth a pool."""

    def __post_init__(self) -> None:
        if self.jobs is not None and (not isinstance(self.jobs, int) or self.jobs < 1):
            raise SettingError(f"jobs cannot be {self.jobs}. Give 1 or more.")

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Let the runs in this block share one pool, as a search has many short rounds."""
        was_kept, self._is_kept = self._is_kept, True
        try:
            yield
        finally:
            self._is_kept = was_kept
            if not was_kept and (pool := self._pool):
                self._pool = None
                pool.close()

    def expect_long_search(self) -> None:
        """Use a pool from the first round on, and not only once the rounds have proved slow."""
        self._own_seconds = math.inf

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Run the tasks, and yield each one's number and outcome as it finishes."""
        todo = deque(enumerate(tasks))
        jobs = self.jobs or loky.cpu_count()
        began, cache = time.monotonic(), ModuleCache()
        while todo and not self.dask and not self._pool and (jobs == 1 or self.jobs is None):
            done = len(tasks) - len(todo)
            left_seconds = done and (time.monotonic() - began) / done * len(todo)
            is_slow = self._own_seconds + left_seconds > _WORTH_PROCESSES_SECONDS
            if jobs > 1 and len(todo) > 1 and is_slow:
                break
            number, (shared, job) = todo.popleft()
            yield number, run_point(shared.program, job, cache)
        self._own_seconds += time.monotonic() - began if self._is_kept else 0
        del cache  # its modules need not stay in memory while a pool works
        if todo:
            with self.kept():
                if not self._pool:
                    self._pool = (
                        _DaskPool(self.dask, self.jobs) if self.dask else _ProcessPool(jobs)
                    )
                yield from _run_on(self._pool, todo)


class _Pool(Protocol):
    """A set of workers to which points are submitted."""

    size: int | None
    """The most points in flight, if there is a limit."""

    def submit(self, shared: SharedProgram, job: Job) -> Future[Outcome]: ...

    def outcome(self, future: Future[Outcome]) -> Outcome:
        """Give a finished point's outcome, or raise if its fault costs more than this point."""

    def check(self) -> None:
        """Raise if waiting any longer is pointless."""

    def close(self) -> None: ...


def _run_on(pool: _Pool, todo: deque[tuple[int, Task]]) -> Iterator[tuple[int, Outcome]]:
    running: dict[Future[Outcome], int] = {}
    while todo or running:
        while todo and (pool.size is None or len(running) < pool.size):
            number, task = todo.popleft()
            running[pool.submit(*task)] = number
        finished = wait(running, timeout=1, return_when=FIRST_COMPLETED).done
        # Results first, so that they are kept if a fault ends the sweep.
        for future in sorted(finished, key=lambda done: done.cancelled() or bool(done.exception())):
            yield running.pop(future), pool.outcome(future)
        if not finished:
            pool.check()


def _worker_died(fault: BaseException) -> Failure:
    cause = str(fault).partition(". ")[0]
    return Failure(f"its worker died, perhaps for lack of memory ({cause}).")


def _worker_failed(fault: BaseException) -> Failure:
    return Failure(f"its worker could not run it ({type(fault).__name__}: {fault}).")


class _ProcessPool:
    """A pool of local processes. Each has its own executor, as a death fails all on that one."""

    def __init__(self, size: int) -> None:
        self.size: int | None = size
        self._last: dict[Any, Future[Outcome]] = {}
        self._parent_pipe, self._held_end = Pipe(duplex=False)

    def submit(self, shared: SharedProgram, job: Job) -> Future[Outcome]:
        for executor in [idle for idle, future in self._last.items() if future.done()]:
            try:
                self._last[executor] = executor.submit(run_point, shared.packed, job)
                return self._last[executor]
            except loky.BrokenProcessPool:
                del self._last[executor]
        executor = loky.ProcessPoolExecutor(
            1,
            initializer=_end_with_parent,
            initargs=(self._parent_pipe,),
            env={"OPENBLAS_NUM_THREADS": "1"},
        )
        self._last[executor] = executor.submit(run_point, shared.packed, job)
        return self._last[executor]

    def outcome(self, future: Future[Outcome]) -> Outcome:
        if (fault := future.exception()) is None:
            return future.result()
        return (
            _worker_died(fault)
            if isinstance(fault, loky.BrokenProcessPool)
            else _worker_failed(fault)
        )

    def check(self) -> None:
        pass

    def close(self) -> None:
        for executor in self._last:
            executor.shutdown(kill_workers=True)
        self._parent_pipe.close()
        self._held_end.close()


def _end_with_parent(parent_pipe: Connection) -> None:
    """End this worker when its parent's end of the pipe closes, as it does even on a kill."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _DaskPool:
    """A pool on a Dask cluster, which retries a dead worker's points `allowed-failures` times."""

    def __init__(self, address: str, size: int | None) -> None:
        self.size = size
        try:
            import distributed
        except ImportError:
            raise SettingError(
                "--dask needs Dask. Install it with: pip install 'hlosim[dask]'"
            ) from None
        try:
            self._client = distributed.Client(
                address, timeout=_DASK_PATIENCE_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise SettingError(
                f"cannot reach a Dask scheduler at {address} ({error}). Give the address that "
                "`dask scheduler` printed, such as tcp://127.0.0.1:8786."
            ) from None
        self._address, self._had_workers_at = address, time.monotonic()
        self._sent: dict[SharedProgram, Any] = {}
        logging.getLogger("distributed.client").addFilter(self._is_worth_logging)

    def _is_worth_logging(self, _: logging.LogRecord) -> bool:
        """Drop the traceback that Dask logs once it is disconnected. Our own error says enough."""
        return bool(self._client.status == "running")

    def submit(self, shared: SharedProgram, job: Job) -> Future[Outcome]:
        with self._connected():
            if shared not in self._sent:
                # As a task, not as scattered data, so that it outlives a worker.
                self._sent[shared] = self._client.submit(bytes, shared.packed, pure=False)
            remote = self._client.submit(run_point, self._sent[shared], job, pure=False)
            # Dask's own executor logs a traceback, and never answers, if fetching a result fails.
            loop = self._client.loop.asyncio_loop
            return asyncio.run_coroutine_threadsafe(self._fetch(remote), loop)

    @staticmethod
    async def _fetch(remote: Any) -> Outcome:
        from distributed import KilledWorker

        try:
            outcome: Outcome = await remote
        except Exception as fault:
            if remote.status != "error":  # the connection's fault, not the task's
                raise
            return _worker_died(fault) if isinstance(fault, KilledWorker) else _worker_failed(fault)
        return outcome

    def outcome(self, future: Future[Outcome]) -> Outcome:
        if future.cancelled() or future.exception():
            raise self._lost()
        return future.result()

    def _lost(self) -> SchedulerLostError:
        return SchedulerLostError(f"the Dask scheduler at {self._address} was lost.")

    @contextmanager
    def _connected(self) -> Iterator[None]:
        if self._client.status != "running":
            raise self._lost()
        try:
            yield
        except Exception as error:
            if self._client.status != "running" or isinstance(error, OSError | CancelledError):
                raise self._lost() from None
            raise

    def check(self) -> None:
        with self._connected():
            has_workers = self._client.nthreads()
        if has_workers:
            self._had_workers_at = time.monotonic()
        elif time.monotonic() - self._had_workers_at > 4 * _DASK_PATIENCE_SECONDS:
            raise SettingError(
                f"the Dask scheduler at {self._address} has had no workers for a minute. Start "
                f"some with `dask worker {self._address}`, and run the same command again."
            )

    def close(self) -> None:
        try:
            self._client.close()
        finally:
            logging.getLogger("distributed.client").removeFilter(self._is_worth_logging)
