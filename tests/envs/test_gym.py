import pytest

import crowdsafe


def test_registered_continuous_task_is_evaluated():
    agents = {"idle": lambda observation: observation[:, :1] * 0}
    assert crowdsafe.evaluate("Pendulum-v1", agents, episodes=4)["idle"]["timeout_rate"].value == 1


@pytest.mark.parametrize(
    ("task", "overrides", "message"),
    [
        ("CartPole-v1", {}, "continuous"),
        ("Pendulum-v1", {"disturb.mass_scale": 2}, "mass_scale=2 has an effect only on MuJoCo"),
        ("swimmer", {"disturb.friction_scale": 0.5}, "Swimmer-v5 has no frictional contacts"),
        ("Hoper-v5", {}, "Hopper"),
    ],
)
def test_unsupported_task_is_rejected(task, overrides, message):
    with pytest.raises(crowdsafe.InputError, match=message):
        crowdsafe.make_vec(task, 1, overrides)


def test_missing_extra_error_has_install_command(cli, monkeypatch):
    monkeypatch.setattr("crowdsafe.errors.find_spec", lambda name: name != "mujoco")
    process = cli("evaluate", "hopper", "straight")
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert 'pip install ".[mujoco]"' in process.stderr
