import numpy as np
import pytest
from scipy.spatial.distance import pdist

from crowdsafe import InputError, evaluate, load_scenario


@pytest.mark.parametrize("name", ["circle-10", "square-10", "plaza"])
def test_initial_layout_respects_clearance_and_ranges(make_simulator, name):
    overrides = {"crowd.count": [11, 15], "crowd.radius": [0.2, 0.4]}
    _, observation = make_simulator(load_scenario(name, overrides), 300)
    assert set(observation["mask"].sum(1)) == {11, 12, 13, 14, 15}
    assert not observation["people"][observation["mask"] == 0].any()
    for robot, people, mask in zip(
        observation["robot"], observation["people"], observation["mask"], strict=True
    ):
        bodies = np.vstack([robot[:5], people[mask > 0]])
        combined_radii = pdist(bodies[:, 4:], lambda a, b: a[0] + b[0])
        assert (pdist(bodies[:, :2]) - combined_radii).min() > 0.2 - 1e-5
        assert 0.2 <= bodies[:, 4].min() <= bodies[:, 4].max() <= 0.4


def test_layouts_are_unique_across_episodes_seeds_and_streams(make_simulator):
    scenario = load_scenario("circle-5")
    layouts = {
        people.tobytes()
        for stream, seed in [("test", 0), ("test", 1), ("training", 0), ("validation", 0)]
        for people in make_simulator(scenario, 1000, stream=stream, seed=seed)[1]["people"]
    }
    assert len(layouts) == 4000


def test_removing_last_pedestrian_leaves_the_rest_unchanged(make_simulator):
    larger_crowd, smaller_crowd = (
        make_simulator(load_scenario("plaza", {"crowd.count": n}), 50)[1] for n in (10, 9)
    )
    assert np.array_equal(larger_crowd["people"][:, :9], smaller_crowd["people"])


def test_failed_layout_is_retried():
    result = evaluate("circle-5", "straight", episodes=100_000, set={"crowd.count": 20})
    assert (result.episodes.people == 20).sum() == 100_000


@pytest.mark.parametrize(("name", "count"), [("circle-5", 30), ("plaza", 150), ("square-10", 140)])
def test_infeasible_crowd_is_refused(name, count):
    with pytest.raises(InputError, match=f"{count} people don't fit"):
        evaluate(name, "orca", set={"crowd.count": count})


def test_plaza_density_and_speed_are_stationary(make_simulator):
    overrides = {"robot.start": [50, 0], "robot.goal": [50, 4], "world.time_limit": 100}
    simulator, observation = make_simulator(load_scenario("plaza", overrides), 512)
    central_fractions = []
    for _ in range(5):
        central_fractions.append((np.abs(observation["people"][..., :2]).max(-1) < 2.5).mean())
        for _ in range(60):
            simulator.step(np.zeros((512, 2), np.float32))
        observation = simulator.reset(np.arange(0), [])
        assert np.linalg.norm(observation["people"][..., 2:4], axis=-1).mean() > 0.8
    assert central_fractions == pytest.approx([np.mean(central_fractions)] * 5, rel=0.15)


def test_waiting_succeeds_on_circle_but_not_on_plaza():
    class WaitingPolicy:
        def bind(self, spec):
            self.steps = np.zeros(spec.batch_size)

        def reset(self, done):
            self.steps[done] = 0

        def __call__(self, observation):
            self.steps += 1
            return (
                (observation["destination"] - observation["robot"][:, :2])
                * 99
                * (self.steps > 64)[:, None]
            )

    circle, plaza = (
        evaluate(name, WaitingPolicy(), episodes=1000)["WaitingPolicy"]
        for name in ("circle-10", "plaza")
    )
    assert circle["success_rate"].value > 0.7
    assert plaza["success_rate"].value < 0.3
