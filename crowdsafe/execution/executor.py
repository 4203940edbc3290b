"""Running jobs on a pool of worker processes."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from crowdsafe.errors import InputError
from crowdsafe.files import get_base_directory, set_base_directory
from crowdsafe.plugins.activation import get_active_plugins, run_with_plugins

MAX_WORKERS = 1024
MAX_POOL_CRASHES = 3  # Consecutive crashes, with no job finished between them.
PARENT_POLL_SECONDS = 0.1
UNPICKLABLE_MESSAGE = "An agent can't be pickled for the workers. Give it as my_file.py:act."
_PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.

# Each path as the user wrote it, with the files that loading it reads.
type RequiredFiles = Mapping[str, Sequence[Path]]


class Job[T](NamedTuple):
    """A unit of work for a `WorkerPool`.

    Attributes:
        call: A picklable function that computes the result.
        list_required_files: Returns the files that `call` reads. It is called only if the workers
            have no shared filesystem.
    """

    call: Callable[[], T]
    list_required_files: Callable[[], RequiredFiles] = dict


class WorkerPool:
    """Worker processes that divide this machine's cores. Use it as a context manager.

    Args:
        worker_count: The number of processes. They start when the first job is submitted.
    """

    has_shared_filesystem = True

    def __init__(self, worker_count: int = 1) -> None:
        self.worker_count = worker_count
        self._executor: Executor | None = None
        self._run_id = os.urandom(16).hex()  # A cluster's workers outlive this pool.

    @property
    def is_in_process(self) -> bool:
        """Whether the caller should do the work itself, because one local worker gains nothing."""
        return self.worker_count == 1 and self.has_shared_filesystem

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if executor := self._executor:
            self._executor = None
            executor.shutdown(kill_workers=True)  # type: ignore[call-arg]

    def run[T](self, jobs: Sequence[Job[T]]) -> Iterator[tuple[int, T]]:
        """Yield the index and result of each of `jobs` exactly once, in order of completion.

        Each job runs with the active plug-ins.
        If a worker crashes, the pool restarts and the unfinished jobs are resubmitted.

        Raises:
            InputError: If a job can't be pickled, or after `MAX_POOL_CRASHES` crashes.
        """
        pending_jobs, failure_count = dict(enumerate(_attach_plugins(jobs, self._run_id))), 0
        while pending_jobs:
            try:
                indices = {self._submit(job): index for index, job in pending_jobs.items()}
                for future in as_completed(indices):
                    index, result = indices.pop(future), self._get_result(future)
                    failure_count = 0
                    del pending_jobs[index]
                    yield index, result
            except pickle.PicklingError:
                raise InputError(UNPICKLABLE_MESSAGE) from None
            except BrokenExecutor:
                self.__exit__()
                if (failure_count := failure_count + 1) == MAX_POOL_CRASHES:
                    raise InputError(
                        f"The worker pool crashed {failure_count} times with --workers "
                        f"{self.worker_count}. Rerun with --workers 1 to see the exception."
                    ) from None

    def _submit[T](self, job: Job[T]) -> Future[T]:
        self._executor = self._executor or _start_executor(self.worker_count)
        return self._executor.submit(job.call)

    def _get_result[T](self, future: Future[T]) -> T:
        """Return the result of `future`. The Dask pool overrides this."""
        return future.result()


def _attach_plugins[T](jobs: Sequence[Job[T]], run_id: str) -> list[Job[T]]:
    """Return `jobs`, changed to run with the active plug-ins and to require their files."""
    pickled_plugins = pickle.dumps(plugins := get_active_plugins())

    def list_required_files(job: Job[T]) -> RequiredFiles:
        required = dict(job.list_required_files())
        for source, paths in plugins.list_required_files().items():
            required[source] = [*required.get(source, ()), *paths]
        return required

    run_job = partial(run_with_plugins, pickled_plugins, run_id)
    return [Job(partial(run_job, job.call), partial(list_required_files, job)) for job in jobs]


def _start_executor(worker_count: int) -> Executor:
    from loky import ProcessPoolExecutor, cpu_count

    thread_count = str(max(cpu_count() // worker_count, 1))
    variables = [f"{library}_NUM_THREADS" for library in ("NUMBA", "OMP", "OPENBLAS", "MKL")]
    return ProcessPoolExecutor(
        worker_count,
        env={name: os.environ.get(name, thread_count) for name in variables},
        initializer=_initialize_worker,
        initargs=(os.getpid(), get_base_directory()),
    )


def _initialize_worker(parent_pid: int, base_directory: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    # A policy's output, from Python or native code, must not mix with the results.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    set_base_directory(base_directory)
    if sys.platform == "linux":  # A signal from the OS also stops native code that holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.name == "posix":
        threading.Thread(target=_wait_for_parent_exit, args=(parent_pid,), daemon=True).start()


def _wait_for_parent_exit(parent_pid: int) -> None:
    """Kill this process once its parent has exited.

    This covers POSIX systems other than Linux, and a parent that exited before `prctl` was called.
    """
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
