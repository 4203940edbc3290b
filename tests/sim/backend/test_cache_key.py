import numba
import pytest

from crowdsafe.policies.baselines import mpc, orca
from crowdsafe.policies.networks import dense
from crowdsafe.scenario.schema import mixed_layout
from crowdsafe.sim import step
from crowdsafe.sim.backend.cache_key import hash_dependencies, hash_sources
from crowdsafe.sim.pedestrians import layouts, velocities

OTHER_FUNCTION = numba.njit(lambda *arguments: arguments[-1])


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (velocities, "compute_social_force_velocity", OTHER_FUNCTION),
        (velocities, "ORCA", 1),
        (layouts, "SOCIAL_FORCE", 2),
        (mixed_layout, "STANDING_AREA", (4.0, 9.0)),
    ],
)
def test_key_covers_values_compiled_into_step(module, name, value, monkeypatch):
    original_key = hash_dependencies(step.run_stages.py_func)
    monkeypatch.setattr(module, name, value)
    assert hash_dependencies(step.run_stages.py_func) != original_key


@pytest.mark.parametrize(
    ("module", "kernel", "name", "value"),
    [
        (mpc, mpc.compute_mpc_actions, "_compute_costs", OTHER_FUNCTION),
        (mpc, mpc.compute_mpc_actions, "TURN_RATE", -1),
        (orca, orca.compute_orca_actions, "_set_body", OTHER_FUNCTION),
        (dense, dense._compute_outputs, "_TILE_ROWS", 2),
    ],
)
def test_key_covers_values_compiled_into_policy_kernels(module, kernel, name, value, monkeypatch):
    original_key = hash_dependencies(kernel.serial.py_func)
    monkeypatch.setattr(module, name, value)
    assert hash_dependencies(kernel.serial.py_func) != original_key


def test_key_covers_sources_in_subpackages(tmp_path):
    (tmp_path / "pedestrians").mkdir()
    keys = set()
    for source in ("STRENGTH = 1", "STRENGTH = 2"):
        (tmp_path / "pedestrians" / "model.py").write_text(source)
        keys.add(hash_sources(tmp_path))
    assert len(keys) == 2
