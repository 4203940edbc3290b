"""These tests exercise every private Numba interface in jit.py. Run them before raising its cap."""

import copy
import subprocess
import sys

import numba
import numpy as np
import pytest

from crowdsafe import load_scenario
from crowdsafe.sim import step
from crowdsafe.sim.backend.jit import call_kernel_address, get_kernel_address, kernel

# Prints the kernel's result and its number of cache hits.
CALLER = """
from callee import get_value
from crowdsafe.sim.backend.jit import kernel

@kernel
def call():
    return get_value()

print(call(), len(call.stats.cache_hits))
"""
CALLEE = """
import constants
from crowdsafe.sim.backend.jit import device_function

@device_function
def get_value():
    return {expression}
"""


def run_caller(directory, expression, constant=0):
    """Run a kernel whose callee returns `expression`. Return its result and cache hit count."""
    if not (caller := directory / "caller.py").exists():  # Numba's key includes the file's mtime.
        caller.write_text(CALLER)
    (directory / "callee.py").write_text(CALLEE.format(expression=expression))
    (directory / "constants.py").write_text(f"VALUE = {constant}")
    return tuple(map(int, subprocess.check_output([sys.executable, "-B", caller]).split()))


def test_editing_callee_in_another_file_invalidates_cache(tmp_path):
    assert [run_caller(tmp_path, value) for value in (1, 1, 2)] == [(1, 0), (1, 1), (2, 0)]


def test_editing_constant_in_another_file_invalidates_cache(tmp_path):
    results = [run_caller(tmp_path, "constants.VALUE", value) for value in (0, 0, 1)]
    assert results == [(0, 0), (0, 1), (1, 0)]


def test_kernel_is_callable_by_address():
    @kernel
    def scale(values, factor):
        for index in range(len(values)):
            values[index] *= factor

    @numba.njit
    def call(address, values, factor):
        call_kernel_address(address, values, factor)

    values = np.array([1.0, 2.0])
    call(get_kernel_address(scale, values, 3.0), values, 3.0)
    assert values.tolist() == [3, 6]


def test_kernels_are_compiled_without_reference_counting():
    @kernel
    def allocate():
        return np.empty(1)

    # Without its runtime, Numba cannot return an array that a function allocates.
    with pytest.raises(numba.TypingError, match="Only accept returning of array passed into"):
        allocate()


def test_scenario_settings_do_not_recompile_step(make_simulator):
    for name in ("plaza", "crowdnav", "square-10", "doorway", "crowdnav-plus"):
        for overrides in ({}, {"crowd.count": [0, 3], "robot.visible": True}):
            simulator, _ = make_simulator(load_scenario(name, overrides), 3)
            simulator.step(np.zeros((3, 2), np.float32))
    assert len(step.run_stages.signatures) <= 3  # With and without a world map.


def test_deep_copy_of_simulator_steps_identically_and_independently(make_simulator):
    simulator, _ = make_simulator(load_scenario("plaza"), 20)
    duplicate, actions = copy.deepcopy(simulator), np.full((20, 2), 0.3, np.float32)
    for _ in range(30):
        simulator.step(actions)
    assert not duplicate.get_episode_state("steps").any()
    for _ in range(30):
        duplicate.step(actions)
    assert duplicate.bodies.tobytes() == simulator.bodies.tobytes()
