"""Running jobs on a Dask cluster, and choosing between a cluster and local workers."""

import asyncio
import logging
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from importlib.metadata import version
from typing import Self

from crowdsafe.errors import InputError, require_extra, validate_integer
from crowdsafe.execution.executor import MAX_WORKERS, Job, WorkerPool
from crowdsafe.execution.payload import JobPayload

SCHEDULER_TIMEOUT_SECONDS = 3
_JOB_LOCK = threading.Lock()


def make_worker_pool(worker_count: int, cluster: str | None) -> WorkerPool:
    """Create a pool, which must be entered as a context manager before it runs jobs.

    Args:
        worker_count: The value of `--workers`.
        cluster: The address of a Dask scheduler, or None for local processes.

    Raises:
        InputError: If `worker_count` is out of range, or is above 1 together with `cluster`.
    """
    worker_count = validate_integer("--workers", worker_count, 1, MAX_WORKERS)
    if cluster is None:
        return WorkerPool(worker_count)
    if worker_count > 1:
        raise InputError(f"--workers {worker_count} has no effect with --cluster. Remove one.")
    require_extra("cluster", "--cluster")
    return DaskPool(cluster)


class DaskPool(WorkerPool):
    """The workers of the Dask scheduler at `address`, which resubmits a crashed worker's jobs."""

    has_shared_filesystem = False

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    def __enter__(self) -> Self:
        from distributed import Client

        # Connection failures are reported as one-line errors instead.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        with ThreadPoolExecutor(1) as thread:  # A notebook's thread already has an event loop.
            if not thread.submit(asyncio.run, _is_scheduler(self._address)).result():
                raise self._make_error(
                    "no Dask scheduler answers at this address. Give the address that "
                    "`dask scheduler` printed, such as tcp://127.0.0.1:8786."
                )
        self._client = Client(
            self._address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False
        )
        self.worker_count = len(self._client.nthreads())
        if not self.worker_count:
            self.__exit__()
            raise self._make_error(f"has no workers. Start one: dask worker {self._address}")
        self._dask_executor = self._client.get_executor(pure=False)
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def _submit[T](self, job: Job[T]) -> Future[T]:
        payload = JobPayload.from_job(job)
        return self._dask_executor.submit(_run_on_worker, version("crowdsafe"), payload)

    def _get_result[T](self, future: Future[T]) -> T:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker:
            problem = "workers crashed repeatedly. Rerun without --cluster to see the exception."
        except CancelledError, ConnectionError:
            problem = "the connection to the scheduler was lost. Restart it, and rerun the command."
        raise self._make_error(problem)

    def _make_error(self, problem: str) -> InputError:
        return InputError(f"--cluster {self._address}: {problem}")


async def _is_scheduler(address: str) -> bool:
    """Probe `address` with a timeout. Dask's client hangs on an open port that never replies."""
    from distributed import Security, rpc

    try:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
            identity = await asyncio.wait_for(peer.identity(), SCHEDULER_TIMEOUT_SECONDS)
            return identity["type"] == "Scheduler"
    except OSError, ValueError, TypeError:
        return False


def _run_on_worker[T](expected_version: str, payload: JobPayload[T]) -> T:
    import numba
    from distributed import get_worker

    if (actual := version("crowdsafe")) != expected_version:
        raise InputError(f"A worker has crowdsafe {actual}. Install {expected_version} on it.")
    # A policy's state is per process, so a worker runs one job at a time, on all its threads.
    with _JOB_LOCK:
        numba.set_num_threads(min(get_worker().state.nthreads, numba.config.NUMBA_NUM_THREADS))
        return payload.run()
