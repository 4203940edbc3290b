import copy
import os
import re
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from crowdsafe.rendering.frames import to_rgb_array
from crowdsafe.rendering.primitives import pygame

ENV_ID = "crowdsafe/CrowdSim-v0"


def run_two_steps(env):
    """Drive along +y for 0.5 s, and return the `people` of each observation."""
    env.reset(seed=1)
    action = np.broadcast_to([0, 1], env.action_space.shape)
    return [env.step(action)[0]["people"] for _ in range(2)]


@pytest.fixture(scope="module")
def expected_image():
    run_two_steps(env := gymnasium.make(ENV_ID, render_mode="rgb_array"))
    return env.render()


@pytest.fixture(autouse=True)
def use_dummy_display(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.mark.parametrize("render_mode", ["rgb_array", "human"])
def test_render_mode_does_not_change_observations(render_mode):
    with gymnasium.make(ENV_ID, render_mode=render_mode) as env:
        assert np.array_equal(run_two_steps(env), run_two_steps(gymnasium.make(ENV_ID)))


def test_window_matches_rgb_array(expected_image):
    with gymnasium.make(ENV_ID, render_mode="human") as env:
        run_two_steps(env)
        assert np.array_equal(to_rgb_array(pygame.display.get_surface()), expected_image)


def test_vector_env_image_matches_single_env(expected_image):
    run_two_steps(envs := gymnasium.make_vec(ENV_ID, 2, render_mode="rgb_array"))
    assert np.array_equal(envs.render()[0], expected_image)


def test_image_follows_robot(expected_image, locate_robot):
    env = gymnasium.make(ENV_ID, render_mode="rgb_array")
    env.reset(seed=1)
    displacement = locate_robot(env.render())[1] - locate_robot(expected_image)[1]
    assert displacement == pytest.approx(21.8, abs=1.5)


def test_deep_copy_renders_same_image():
    env = gymnasium.make(ENV_ID, render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    image = env.render()
    assert np.array_equal(copy.deepcopy(env).render(), image)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_window_loads_no_opengl_driver():
    """Mesa's LLVM would crash a later import of torch."""
    script = (
        "import crowdsafe, gymnasium\n"
        "gymnasium.make('crowdsafe/CrowdSim-v0', render_mode='human').reset()\n"
        "print(open('/proc/self/maps').read())"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SDL_")}
    memory_map = subprocess.check_output(
        [sys.executable, "-c", script], env=environment | {"SDL_VIDEODRIVER": "offscreen"}
    )
    assert b"libSDL2" in memory_map
    assert not re.search(rb"libLLVM|libEGL", memory_map)
