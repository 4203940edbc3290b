from pathlib import Path

import gymnasium
import numpy as np
import pytest

import crowdsafe
from crowdsafe import InputError
from crowdsafe.plugins.activation import load_plugins
from crowdsafe.policies.serialization import read_tensors

# A box that slides along x. The episode terminates beyond x = 0.05 m.
MODEL = """<mujoco><include file="parts/floor.xml"/><worldbody><body pos="0 0 0.1">
<joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
<geom type="box" size="0.3 0.1 0.1" mass="2" friction="0.1"/></body></worldbody>
<actuator><motor joint="x" gear="10" ctrlrange="-1 1"/></actuator></mujoco>"""
FLOOR = '<mujoco><worldbody><geom type="plane" size="9 9 1" friction="0.1"/></worldbody></mujoco>'
SLED = """
import pathlib, gymnasium, numpy as np
from gymnasium.envs.mujoco import MujocoEnv
class Sled(MujocoEnv):
    def __init__(self):
        space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        super().__init__(str(pathlib.Path(__file__).with_name("sled.xml")), 5, space)
    def reset_model(self):
        return self.data.qpos.copy()
    def step(self, action):
        self.do_simulation(action, self.frame_skip)
        x = float(self.data.qpos[0])
        return self.data.qpos.copy(), x, x > 0.05, False, {"x_position": x}
gymnasium.register("Sled-v0", ENTRY_POINT, max_episode_steps=30)
"""
PENDULUM = """
import gymnasium
from gymnasium.envs.classic_control import PendulumEnv
class Mine(PendulumEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, REWARD, *rest
gymnasium.register("Mine-v0", Mine, max_episode_steps=5)
"""


def push(observation):
    return np.ones((len(observation), 1))


@pytest.fixture
def write_sled(write_files):
    def write_plugin(entry_point="Sled", floor=FLOOR):
        source = SLED.replace("ENTRY_POINT", entry_point)
        write_files({"p/sled.py": source, "p/sled.xml": MODEL, "p/parts/floor.xml": floor})
        return "p/sled.py"

    return write_plugin


@pytest.mark.parametrize("entry_point", ["Sled", "'sled:Sled'", "lambda: Sled()"])
def test_a_mujoco_subclass_falls(write_sled, entry_point):
    result = crowdsafe.evaluate("Sled-v0", push, episodes=2, plugins=write_sled(entry_point))
    assert result["push"]["fall_rate"].value == 1


@pytest.mark.parametrize(
    ("key", "acceleration"), [("mass_scale", 10 / 4 - 0.981), ("friction_scale", 5 - 2 * 0.981)]
)
def test_a_mujoco_subclass_is_disturbed(write_sled, key, acceleration):
    vary = {f"disturb.{key}": [1, 2]}
    result = crowdsafe.sweep("Sled-v0", push, vary=vary, episodes=1, plugins=write_sled())
    expected = np.sqrt(2 * 0.05 / np.array([5 - 0.981, acceleration]))  # x = a·t² / 2
    assert result.episodes.time.to_numpy() == pytest.approx(expected, abs=0.015)


def test_a_box_is_rendered_along_its_longest_axis(write_sled):
    clip = crowdsafe.render("Sled-v0", push, out="sled.png", plugins=write_sled())
    expected = np.array([[[-0.2, 0, 0.1], [0.2, 0, 0.1]]])
    assert clip.trajectories[0].limb_ends[0] == pytest.approx(expected)


def test_hash_covers_an_included_model(write_sled):
    before = load_plugins(write_sled()).hashes
    assert load_plugins(write_sled(floor=FLOOR.replace("0.1", "0.2"))).hashes != before


def test_a_plugins_environment_is_unknown_after_the_call(write_sled):
    crowdsafe.make_vec("Sled-v0", plugins=write_sled()).reset(seed=0)
    assert "Sled-v0" not in gymnasium.registry
    with pytest.raises(InputError, match="Sled"):
        crowdsafe.make_vec("Sled-v0")


def test_a_plugin_cannot_replace_a_gymnasium_task(write_files):
    write_files({"mine.py": "import gymnasium\ngymnasium.register('Hopper-v5', 'a:B')"})
    original = gymnasium.spec("Hopper-v5")
    with pytest.raises(InputError, match=r"mine.py.*'Hopper-v5' already exists"):
        load_plugins("mine.py")
    assert gymnasium.spec("Hopper-v5") is original


def test_a_redefined_built_in_id_keeps_its_own_reward(monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Hopper-v5"), "kwargs", {"healthy_reward": 100})
    (envs := crowdsafe.make_vec("Hopper-v5")).reset(seed=0)
    assert envs.step(np.zeros((1, 3)))[1] == pytest.approx([100], abs=0.1)


@pytest.mark.parametrize(
    ("reward", "expected"), [("1 / 0", "ZeroDivisionError"), ("float('nan')", "reward NaN")]
)
def test_a_failing_environment_is_named_with_the_episode(write_files, reward, expected):
    write_files({"mine.py": PENDULUM.replace("REWARD", reward)})
    with pytest.raises(InputError, match=f"[Ee]pisode 0.*environment Mine-v0: step.*{expected}"):
        crowdsafe.evaluate("Mine-v0", push, episodes=2, plugins="mine.py")


def test_training_uses_and_records_plugins(write_files):
    measure = "import crowdsafe\ncrowdsafe.register_risk_measure('mine')(lambda p: p**0.5)"
    recipe = """scenario = "Mine-v0"\nobjective = "mine"\nsteps = 64\nmetrics.episodes = 2
        update = {worlds = 2, horizon = 16}\nvalidation = {episodes = 2, times = 1}"""
    write_files({"mine.py": PENDULUM.replace("REWARD", "1.0") + measure, "recipe.toml": recipe})
    result = crowdsafe.train("recipe.toml", out="agent", plugins="mine.py")
    digest = load_plugins("mine.py").hashes["mine.py"]
    assert result.log.validation_score.iloc[-1] == pytest.approx(5)
    assert read_tensors(Path("agent/weights.safetensors"))[1]["plugins"] == [["mine.py", digest]]
    card = next(Path("agent").glob("*.md")).read_text()
    assert digest in card
    assert "evaluation failed" not in card
