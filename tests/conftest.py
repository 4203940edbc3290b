import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import crowdsafe
from crowdsafe.cli.main import run_cli
from crowdsafe.sim.simulator import Simulator

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def make_scenario():
    """Load a scenario with only the listed pedestrians. `robot__goal=...` sets `robot.goal`."""

    def load_scenario(*pedestrians, base="circle-5", **overrides_by_name):
        overrides = {key.replace("__", "."): value for key, value in overrides_by_name.items()}
        return crowdsafe.load_scenario(
            base, {"crowd.count": 0, "crowd.people": list(pedestrians)} | overrides
        )

    return load_scenario


@pytest.fixture(scope="session")
def make_simulator():
    """Return a simulator that is reset to episodes 0, 1, …, and its first observation."""

    def reset_simulator(scenario, num_worlds=1, **options):
        simulator = Simulator(scenario, num_worlds, **options)
        return simulator, simulator.reset(np.arange(num_worlds), np.arange(num_worlds))

    return reset_simulator


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run the command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["crowdsafe", *map(str, arguments)])
        with redirect_stdout(sys.stdout):  # restores the stream that run_cli replaces
            status = run_cli()
        stdout, stderr = capsys.readouterr()
        stderr = re.sub("Compiling the simulator.*\n", "", stderr)  # whichever test comes first
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    return run_command
