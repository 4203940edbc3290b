import os
import subprocess
import sys

import pytest

# Compares every intrinsic with NumPy, and prints the width.
INTRINSICS_PROGRAM = """
import numpy as np
from numpy.testing import assert_allclose
from crowdsafe.sim.backend import simd
from crowdsafe.sim.backend.jit import kernel
from crowdsafe.sim.backend.simd import SIMD_WIDTH, load, store

@kernel
def apply_intrinsics(records, indices, out, flags):
    vector = simd.gather(records, records[0].vector, load(indices))
    x, y = simd.split_components(vector)
    store(out[0], vector)
    store(out[1], simd.make_vector(simd.sqrt(abs(x)), simd.round_nearest(-y / 0.25)))
    store(out[2], simd.make_vector(simd.minimum(x, y), simd.maximum(x, simd.splat(0.5))))
    store(out[3], simd.where((x <= y) | ~(y >= 0), simd.multiply_add(vector, x, 2.0), y - x * y))
    simd.add_masked(out[4], (x < y) & (y > -9), vector)
    for lane in range(len(flags)):
        flags[lane] = simd.extract_lane(x < y, lane)
    return simd.has_true_lane(load(indices) >= 2), simd.has_true_lane(load(indices) > 2)

records = np.zeros(3, [("vector", np.float32, (2, SIMD_WIDTH))])
records["vector"] = np.random.default_rng(0).normal(size=(3, 2, SIMD_WIDTH))
indices = np.array([0, 1, 0, 2][-SIMD_WIDTH:])
out, flags = np.ones((5, 2, SIMD_WIDTH), np.float32), np.zeros(SIMD_WIDTH, bool)
assert apply_intrinsics(records, indices.astype(np.float32), out, flags) == (True, False)
x, y = vector = records["vector"][indices, :, np.arange(SIMD_WIDTH)].T
expected = [
    vector,
    [np.sqrt(abs(x)), np.rint(-y / 0.25)],
    [np.minimum(x, y), np.maximum(x, 0.5)],
    np.where((x <= y) | (y < 0), vector * x + 2, y - x * y),
    1 + vector * (x < y),
]
assert_allclose(out, expected, rtol=1e-6)
assert flags.tolist() == (x < y).tolist()
print(SIMD_WIDTH)
"""


def run_at_width(width, *arguments):
    environment = os.environ | {"CROWDSAFE_SIMD_WIDTH": width}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("width", ["1", "4"])
def test_intrinsics_match_numpy(width, tmp_path):
    (program := tmp_path / "program.py").write_text(INTRINSICS_PROGRAM)
    result = run_at_width(width, program)
    assert result.stdout.strip() == width, result.stderr


def test_kernel_cached_at_one_width_is_not_loaded_at_another(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "from crowdsafe.sim.backend.jit import kernel\n"
        "@kernel\ndef call():\n    return 0\n"
        "call()\nprint(len(call.stats.cache_hits))"
    )
    cache_hits = [run_at_width(width, program).stdout.strip() for width in ("1", "4", "1")]
    assert cache_hits == ["0", "0", "1"]


def test_unsupported_width_is_refused():
    result = run_at_width("3", "-c", "import crowdsafe.sim.backend")
    assert "CROWDSAFE_SIMD_WIDTH='3' is invalid. Set it to 1, 2, 4, 8 or 16." in result.stderr
