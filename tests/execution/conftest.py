import os

import pytest

# It uses a module and a data file in its directory. If `trigger` exists, it kills one worker.
POLICY = """
import os, pathlib, crowdsafe, sibling
SEND = ["speed.txt"]
speed = float(pathlib.Path(__file__).with_name("speed.txt").read_text())
def make_policy(rng):
    print("policy output")
    if os.getpid() != {parent_pid} and rng.random() < 0.1 and os.path.exists({trigger!r}):
        os.remove({trigger!r})
        os.kill(os.getpid(), 9)
    return lambda observation: (sibling.DRIFT, speed)
act = crowdsafe.per_episode(make_policy)
"""


@pytest.fixture
def write_policy():
    """A function that writes `POLICY` and its two files to a directory."""

    def write_files(directory, drift=0.0):
        (directory / "speed.txt").write_text("0.9")
        (directory / "sibling.py").write_text(f"DRIFT = {drift}")
        source = POLICY.format(parent_pid=os.getpid(), trigger=str(directory / "trigger"))
        (directory / "policy.py").write_text(source)

    return write_files
