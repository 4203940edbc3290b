import json
import os
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock

import crowdsafe
from crowdsafe.execution.executor import Job, WorkerPool


def test_worker_output_stays_out_of_the_json(tmp_path, write_policy):
    write_policy(tmp_path)
    command = "-m crowdsafe evaluate circle-5 policy.py:act --episodes 20 --workers 2 --json"
    stdout = subprocess.check_output([sys.executable, *command.split()], cwd=tmp_path)
    assert json.loads(stdout)["episodes"] == 20


LOCKING_PARENT = """
import ctypes, os, pathlib, filelock
from crowdsafe.execution.executor import Job, WorkerPool
def hold_lock_and_gil():
    with filelock.FileLock("lock"):
        pathlib.Path("pid").write_text(str(os.getpid()))
        ctypes.PyDLL(None).sleep(60)
list(WorkerPool(1).run([Job(hold_lock_and_gil)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="a worker that holds the GIL needs prctl")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_worker_releases_its_lock_when_the_parent_is_killed(tmp_path, signal_name):
    command = [sys.executable, "-c", LOCKING_PARENT]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as parent:
        while not (tmp_path / "pid").exists() and parent.poll() is None:
            time.sleep(0.02)
        parent.send_signal(getattr(signal, signal_name))
    assert parent.returncode == -getattr(signal, signal_name)
    with FileLock(tmp_path / "lock", timeout=5) as lock:
        assert lock.is_locked


def test_worker_output_from_native_code_goes_to_stderr():
    program = (
        "import os; from crowdsafe.execution.executor import Job, WorkerPool\n"
        "with WorkerPool(1) as pool: list(pool.run([Job(lambda: os.write(1, b'native'))]))"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("", "native")


def test_pool_reports_a_job_that_always_crashes_its_worker():
    message = "crashed 3 times with --workers 1"
    with WorkerPool(1) as pool, pytest.raises(crowdsafe.InputError, match=message):
        list(pool.run([Job(lambda: os._exit(1))]))
