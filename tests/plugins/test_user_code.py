import importlib
import sys
from hashlib import sha256

import pytest

from crowdsafe import evaluate
from crowdsafe.policies.loading import load_policy

POLICY = """
{setup}
def act(observation):
    {body}
    return 0 * observation["destination"] + [0, SPEED]
"""
IMPORT_FORMS = [
    ("params.py", "from params import SPEED", ""),
    ("params.py", "", "from params import SPEED"),
    ("lib/params.py", "from lib import params", "SPEED = params.SPEED"),
    (
        "src/params.py",
        "import sys; sys.path += [__file__[:-9] + 'src']",
        "from params import SPEED",
    ),
]


def write_policy(directory, speed, helper_path, setup, body):
    (helper := directory / helper_path).parent.mkdir(parents=True, exist_ok=True)
    helper.write_text(f"SPEED = {speed}")
    (directory / "policy.py").write_text(POLICY.format(setup=setup, body=body))
    return f"{directory}/policy.py:act"


def measure_speeds(*agents):
    return evaluate("circle-5", *agents, episodes=1).episodes.speed.tolist()


def test_edited_policy_file_is_imported_again(tmp_path):
    for factor in (1, 0.5):
        body = f"SPEED = params.SPEED * {factor}"
        reference = write_policy(tmp_path, 1, "params.py", "import params", body)
        assert measure_speeds(reference) == [factor]


@pytest.mark.parametrize("form", IMPORT_FORMS)
def test_policies_have_private_helper_modules(tmp_path, form):
    original_path = sys.path[:]
    references = [write_policy(tmp_path / str(speed), speed, *form) for speed in (1, 0.5)]
    assert measure_speeds(*references) == [1, 0.5]
    assert sys.path == original_path
    assert "params" not in sys.modules


@pytest.mark.parametrize("form", IMPORT_FORMS)
def test_edited_helper_module_is_imported_again(tmp_path, form):
    for speed in (1, 0.25):
        assert measure_speeds(write_policy(tmp_path, speed, *form)) == [speed]


def test_helper_module_shadows_the_global_module(tmp_path, monkeypatch):
    (tmp_path / "params.py").write_text("SPEED = 1")
    monkeypatch.syspath_prepend(tmp_path)
    global_module = importlib.import_module("params")
    speeds = measure_speeds(write_policy(tmp_path / "v2", 0.5, *IMPORT_FORMS[0]))
    assert sys.modules.pop("params") is global_module
    assert speeds == [0.5]


def test_hash_covers_source_helpers_and_sent_files(tmp_path):
    reference = write_policy(tmp_path, 1, "params.py", "import params; SEND = ['w']", "")
    (tmp_path / "w").write_text("weights")
    content = b"".join((tmp_path / name).read_bytes() for name in ("policy.py", "params.py", "w"))
    assert load_policy(reference).sha256 == sha256(content).hexdigest()
