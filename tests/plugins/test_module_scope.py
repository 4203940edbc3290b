import builtins
import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from crowdsafe import InputError, evaluate

HELPER = """
from dataclasses import dataclass
SPEED = {speed}
@dataclass
class Settings:
    gain: "float" = 1.0
    def get_speed(self): return SPEED
def get_speed(): return SPEED
"""
POLICY = """
import importlib, os, pickle, pydoc, site, sys
from concurrent.futures import ThreadPoolExecutor
DIRECTORY = os.path.dirname(__file__)
{setup}
def read_speed():
    {body}
def act(observation):
    synchronize_threads()
    speed = read_speed()
    synchronize_threads()
    return 0 * observation["destination"] + [0, speed]
"""
IMPORT_FORMS = {
    "top level": ("helper.py", "import helper", "return helper.SPEED"),
    "late": ("helper.py", "", "import helper; return helper.SPEED"),
    "namespace": ("ns/a/helper.py", "", "import ns.a.helper; return ns.a.helper.SPEED"),
    "package": ("pkg/helper.py", "from pkg import *", "return SPEED"),
    "path edit": (
        "../src/helper.py",
        "sys.path.insert(0, DIRECTORY + '/../src')",
        "from helper import SPEED; return SPEED",
    ),
    "import_module": ("helper.py", "", "return importlib.import_module('helper').SPEED"),
    "reload": ("helper.py", "import helper", "return importlib.reload(helper).SPEED"),
    "library import": ("ns/helper.py", "", "return pydoc.locate('ns.helper.SPEED')"),
    "unpickle": ("helper.py", "", r"return pickle.loads(b'chelper\nSettings\n)R.').get_speed()"),
    "round trip": (
        "ns/helper.py",
        "from ns.helper import Settings",
        "return pickle.loads(pickle.dumps(Settings())).get_speed()",
    ),
    "alias": (
        "helper.py",
        "import helper; sys.modules['old_name'] = helper",
        r"return pickle.loads(b'cold_name\nSettings\n)R.').get_speed()",
    ),
    "policy thread": (
        "helper.py",
        "def load():\n    import helper\n    return helper.SPEED",
        "with ThreadPoolExecutor(1) as pool: return pool.submit(load).result()",
    ),
}


@pytest.fixture(autouse=True)
def define_synchronization(monkeypatch):
    monkeypatch.setattr(builtins, "synchronize_threads", lambda: None, raising=False)


def write_policy(root, speed, helper_path, setup, body):
    (directory := root / "policy").mkdir(parents=True)
    (helper := directory / helper_path).parent.mkdir(parents=True, exist_ok=True)
    helper.write_text(HELPER.format(speed=speed))
    if helper_path.startswith("pkg/"):
        helper.with_name("__init__.py").write_text("from . import helper\nfrom .helper import *")
    (directory / "policy.py").write_text(POLICY.format(setup=setup, body=body))
    return f"{directory}/policy.py:act"


def measure_speed(reference):
    overrides = {"crowd.count": 0, "robot.goal": [0, -3], "world.time_limit": 1}
    result = evaluate("circle-5", reference, episodes=1, set=overrides, progress=False)
    return result.episodes.speed[0]


@pytest.mark.parametrize("form", IMPORT_FORMS)
def test_concurrent_policies_use_their_own_helper_modules(tmp_path, form):
    # Both speeds time out, so both threads reach the barrier equally often.
    builtins.synchronize_threads = threading.Barrier(2, timeout=10).wait
    references = [
        write_policy(tmp_path / str(speed), speed, *IMPORT_FORMS[form]) for speed in (0.25, 0.5)
    ]
    path = sys.path[:]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(measure_speed, references)) == [0.25, 0.5]
    assert sys.path == path
    assert not {"helper", "ns", "pkg", "old_name"} & sys.modules.keys()


def test_unpickling_prefers_the_private_module_to_the_global_one(tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text(HELPER.format(speed=1))
    monkeypatch.syspath_prepend(tmp_path)
    global_module = importlib.import_module("helper")
    speed = measure_speed(write_policy(tmp_path, 0.5, *IMPORT_FORMS["unpickle"]))
    assert sys.modules.pop("helper") is global_module
    assert speed == 0.5


def test_directory_added_by_a_library_is_private_to_the_policy(tmp_path):
    form = "src/helper.py", "site.addsitedir(DIRECTORY + '/src')", IMPORT_FORMS["late"][2]
    for speed in (1, 0.5):
        assert measure_speed(write_policy(tmp_path / str(speed), speed, *form)) == speed


def test_torch_loads_an_instance_of_a_helper_class(tmp_path):
    setup = (
        "import torch, helper\ntorch.save(helper.Settings(), DIRECTORY + '/model.pt')\n"
        "model = torch.load(DIRECTORY + '/model.pt', weights_only=False)\n"
        "assert isinstance(model, helper.Settings)"
    )
    reference = write_policy(tmp_path, 0.5, "helper.py", setup, "return model.get_speed()")
    assert measure_speed(reference) == 0.5


def test_policys_child_process_imports_its_helper(tmp_path):
    setup = (
        "import helper, loky\nwith loky.ProcessPoolExecutor(1) as pool:\n"
        "    speed = pool.submit(helper.get_speed).result()"
    )
    assert measure_speed(write_policy(tmp_path, 0.5, "helper.py", setup, "return speed")) == 0.5


def test_policy_cannot_import_another_policys_helper(tmp_path):
    first = write_policy(tmp_path / "a", 1, *IMPORT_FORMS["top level"])
    second = write_policy(tmp_path / "b", 1, "other.py", "import helper", "return 1")
    with pytest.raises(InputError, match="No module named 'helper'"):
        evaluate("circle-5", first, second, episodes=1)


def test_numba_compiles_and_reloads_a_cached_helper_function(tmp_path):
    reference = write_policy(tmp_path, 1, "helper.py", "import fast", "return fast.clip(0.75)")
    (tmp_path / "policy/fast.py").write_text(
        "import numba\n@numba.njit(cache=True)\ndef clip(speed): return min(speed, 0.5)"
    )
    assert [measure_speed(reference) for _ in range(2)] == [0.5, 0.5]
