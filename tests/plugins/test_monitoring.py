import os
from pathlib import Path

import numpy as np
import pytest

from crowdsafe import InputError, certify, evaluate, per_episode, render

FAILING_POLICY = """
import crowdsafe
def fail(stage):
    if stage == {stage!r}:
        raise {exception}
fail("import")
def __getattr__(name):
    if name == "Lazy":
        fail("module attribute")
    raise AttributeError(name)
class Actions:
    def __init__(self, array): self.array = array
    def __array__(self, dtype=None, copy=None): return fail("conversion") or self.array
class Policy:
    def __init__(self): fail("init")
    @property
    def action_kind(self): fail("action_kind")
    def bind(self, spec): fail("bind")
    def reset(self, done): fail("reset")
    def __call__(self, observation): return fail("call") or Actions(observation["destination"])
factory = crowdsafe.per_episode(lambda: Policy())
"""
STAGES = [
    *(("Policy", stage) for stage in ("import", "init", "action_kind", "bind", "reset", "call")),
    *(("factory", stage) for stage in ("init", "action_kind", "bind", "call", "conversion")),
    ("Policy", "conversion"),
    ("Lazy", "module attribute"),
]


@pytest.mark.parametrize("exception", ["SystemExit", "GeneratorExit"])
@pytest.mark.parametrize(("name", "stage"), STAGES)
def test_any_exception_in_a_policy_file_names_the_agent(tmp_path, name, stage, exception):
    (tmp_path / "p.py").write_text(FAILING_POLICY.format(stage=stage, exception=exception))
    with pytest.raises(InputError, match=f"Agent mine.* raised {exception}"):
        certify(
            "circle-5", f"mine={tmp_path}/p.py:{name}", ["collision_rate<0.5", "success_rate>0.5"]
        )


@pytest.mark.parametrize("method", ["__getattr__", "__getstate__", "__setstate__"])
def test_exit_in_a_special_method_names_the_agent(method):
    def exit_process(*_):
        raise SystemExit(0)

    members = {"__call__": lambda _, observation: observation["destination"], method: exit_process}
    policy = type("Policy", (), members)()
    policy.gain = 1
    with pytest.raises(InputError, match=r"mine.* raised SystemExit"):
        evaluate("circle-5", {"mine": policy}, episodes=2, workers=2)


class SpecRecorder:
    action_kind = "drive"

    def __init__(self):
        self.binds = []

    def bind(self, spec):
        self.binds.append((spec.action, spec.batch_size, set()))

    def __call__(self, observation):
        self.binds[-1][2].add(len(observation["robot"]))
        return np.ones_like(observation["destination"])


@pytest.mark.parametrize(("batch_size", "expected"), [(None, 50), (8, 8)])
def test_every_bind_gets_the_spec_of_the_run(batch_size, expected):
    policy, overrides = SpecRecorder(), {"robot.drive": "differential"}
    evaluate("circle-5", "orca", policy, episodes=50, batch_size=batch_size, set=overrides)
    assert policy.binds
    assert all(bind == ("drive", expected, {expected}) for bind in policy.binds)


def test_replay_binds_once(tmp_path):
    policy = SpecRecorder()
    render("circle-5", policy, set={"robot.drive": "differential"}, out=tmp_path / "a.svg")
    assert policy.binds == [("drive", 1, {1})]


def test_action_kind_set_in_bind_is_rejected():
    class Policy(SpecRecorder):
        action_kind = None

        def bind(self, spec):
            self.action_kind = "drive"

    with pytest.raises(InputError, match=r'Set robot.action = "drive"'):
        evaluate("circle-5", Policy(), set={"robot.drive": "differential"})


@pytest.mark.parametrize(("setup", "body", "workers"), [("enter()", "", 2), ("", "enter()", 1)])
def test_chdir_affects_only_the_policy_that_calls_it(tmp_path, monkeypatch, setup, body, workers):
    monkeypatch.chdir(tmp_path)
    Path("inner").mkdir()
    source = (
        "import os\ndef enter(): os.chdir(os.path.dirname(__file__))\n{}\n"
        "def act(observation):\n    {}\n"
        "    return 0 * observation['destination'] + [0, float(open('speed.txt').read())]"
    )
    Path("inner/p.py").write_text(source.format(setup, body))
    Path("p.py").write_text(source.format("", ""))
    Path("inner/speed.txt").write_text("0.5")
    Path("speed.txt").write_text("1")
    rows = evaluate("circle-5", "inner/p.py:act", "p.py:act", episodes=2, workers=workers).episodes
    assert rows.speed.tolist() == [0.5, 0.5, 1, 1]
    assert Path.cwd() == tmp_path


def test_the_working_directory_is_restored_after_a_callable_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="should return the policy"):
        evaluate("circle-5", per_episode(lambda: os.chdir(tmp_path.parent)))
    assert Path.cwd() == tmp_path
