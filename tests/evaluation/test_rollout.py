import numba
import numpy as np
import pytest

import crowdsafe
from crowdsafe import evaluate

LISTING = crowdsafe.list()
TASKS = [name for name in LISTING.scenarios if hasattr(crowdsafe.load_scenario(name), "task")]
CROWDS = [name for name in LISTING.scenarios if name not in TASKS]
AGENTS = [name for name in LISTING.agents if name.split("-")[0] not in TASKS]


def stand_still(observation):
    return np.zeros_like(observation["destination"])


@pytest.mark.parametrize("scenario", CROWDS)
def test_builtin_crowd_rows_are_consistent_at_any_batch_size(scenario):
    agents = AGENTS if scenario == "circle-10" else ["straight", "orca", "mpc", "ppo"]
    rows = evaluate(scenario, agents, episodes=100, seed=1).episodes
    assert (rows.path_length <= rows.time + 1e-4).all()
    # A route on a grid is slightly longer than the shortest path.
    tolerance = 0.25 if crowdsafe.load_scenario(scenario).floor.has_walls else 1e-4
    assert (rows.progress <= rows.path_length + tolerance).all()
    without_walls = rows[rows.hit != "wall"]
    assert ((without_walls.outcome == "collision") == (without_walls.min_gap < 0)).all()
    for batch_size in (1, 7):
        first_rows = evaluate(scenario, agents, episodes=9, seed=1, batch_size=batch_size).episodes
        assert first_rows.equals(rows[rows.episode < 9].reset_index(drop=True))


@pytest.mark.parametrize("task", TASKS)
def test_shipped_task_agents_move_forward_at_any_batch_size(task):
    def compute_rows(batch_size):
        agents, overrides = (f"{task}-ppo", f"{task}-cppo"), {"task.max_steps": 100}
        return evaluate(task, agents, episodes=3, set=overrides, batch_size=batch_size).episodes

    assert (compute_rows(3).progress > 0).all()
    assert compute_rows(3).equals(compute_rows(2))


@pytest.mark.parametrize(
    "overrides", [{"crowd.count": [5, 25]}, {"crowd.count": 200, "crowd.width": 40}]
)
def test_rows_do_not_depend_on_thread_count_or_batch_size(overrides):
    def compute_rows(threads, batch_size):
        numba.set_num_threads(threads)
        return evaluate(
            "plaza", "orca", episodes=150, set=overrides, batch_size=batch_size
        ).episodes

    assert compute_rows(1, 100).equals(compute_rows(numba.config.NUMBA_NUM_THREADS, 150))
    assert compute_rows(1, 7).equals(compute_rows(numba.config.NUMBA_NUM_THREADS, 100))


def test_empty_arena_metrics_match_hand_calculation(make_scenario):
    result = evaluate(make_scenario(), "straight", "orca")
    straight, orca = (row for _, row in result.episodes.iterrows())
    assert (straight.outcome, straight.steps, straight.progress) == ("success", 31, 7.75)
    assert straight["return"] == pytest.approx(0.775 - 0.155)
    assert (straight.velocity, straight.spl, straight.stalled_time) == (1, 1, 0)
    assert (straight.acceleration, straight.jerk) == pytest.approx((4 / 31, 16 / 30))
    assert orca.outcome == "success"
    assert orca.path_length == pytest.approx(orca.progress)
    for name in ("min_gap", "min_time_to_collision", "personal_space_share", "impact_speed"):
        assert result["orca"][name] == (None, None, None)


def test_every_agent_drives_straight_in_an_empty_arena(make_scenario):
    rows = evaluate(make_scenario(robot__goal=[3, 0]), AGENTS).episodes
    assert (rows.outcome == "success").all()
    detours = (rows.path_length - rows.progress).abs()
    is_navigator = rows.agent == "navigator"  # The other agents go straight by construction.
    assert detours[~is_navigator].max() < 1e-4
    assert detours[is_navigator].max() < 0.01


def test_social_metrics_and_discomfort_match_hand_calculation(make_scenario):
    # The gap is under 0.5 m while |y| < 0.85, which overlaps 8 steps.
    row = evaluate(make_scenario({"start": [0.7, 0]}, base="crowdnav"), "straight").episodes.iloc[0]
    assert (row.min_gap, row.personal_space_share) == pytest.approx((0.1, 8 / 31))
    gaps = np.array([0.1, 0.1, *[np.hypot(0.7, 0.25) - 0.6] * 2])
    assert row["return"] == pytest.approx(1 + ((gaps - 0.2) * 0.5 * 0.25).sum())


def test_time_to_collision_matches_hand_calculation(make_scenario):
    # The robot stops at y = 3.75, and would touch this pedestrian at y = 5.4.
    row = evaluate(make_scenario({"start": [0, 6]}), "straight").episodes.iloc[0]
    assert row.min_time_to_collision == pytest.approx(1.65)


def test_robot_that_starts_at_its_goal_succeeds_in_one_step(make_scenario):
    rows = evaluate(make_scenario(robot__goal=[0, -4]), "straight", "orca").episodes
    assert rows[["steps", "progress", "velocity", "spl"]].values.tolist() == [[1, 0, 0, 1]] * 2


def test_stationary_robot_times_out(make_scenario):
    result = evaluate(make_scenario(), stand_still, episodes=3)
    assert result.episodes.outcome[0] == "timeout"
    values = [
        result["stand_still"][name].value
        for name in ("time", "stalled_time", "velocity", "time_to_goal")
    ]
    assert values == [25, 25, 0, None]


def test_fast_robot_does_not_oscillate_around_its_goal(make_scenario):
    rows = evaluate(
        make_scenario(robot__max_speed=12, robot__radius=0.1), "straight", "orca"
    ).episodes
    assert (rows.outcome == "success").all()


def test_deterministic_scenario_and_policy_count_as_one_episode(make_scenario):
    rng = np.random.default_rng(0)

    def act_noisily(observation):
        return rng.normal([0, 1], 0.1, observation["destination"].shape)

    result = evaluate(
        make_scenario({"start": [2, 0]}), "straight", stand_still, act_noisily, episodes=50
    )
    assert [agent["episodes"] for agent in result.summary["agents"]] == [1, 1, 50]
    assert result["stand_still"]["timeout_rate"] == (1, None, None)
    assert result["act_noisily"]["collision_rate"].high > 0
    exact, sampled = (entry["metrics"]["time"] for entry in result.summary["differences"])
    assert exact == {"value": 17.25, "low": None, "high": None}
    assert sampled["low"] < sampled["value"] < sampled["high"]


def test_paired_difference_has_a_narrower_interval():
    def drive_nearly_straight(observation):
        return np.tile([0, 0.99], (len(observation["robot"]), 1))

    result = evaluate("square-10", "straight", drive_nearly_straight, episodes=4000)
    unpaired, (paired,) = result["straight"]["collision_rate"], result.summary["differences"]
    difference = paired["metrics"]["collision_rate"]
    assert difference["value"] == pytest.approx(
        result["drive_nearly_straight"]["collision_rate"].value - unpaired.value
    )
    assert difference["high"] - difference["low"] < (unpaired.high - unpaired.low) / 2


def test_training_seeds_are_aggregated_in_one_row(tmp_path):
    for index, gain in enumerate((0.8, 0.9, 1.0)):
        (tmp_path / f"seed{index}.py").write_text(f"act = lambda o: o['destination'] / 4 * {gain}")
    result = evaluate("circle-5", f"mine={tmp_path}/seed*.py:act", "orca", episodes=200)
    assert result["mine"]["speed"] == pytest.approx(
        (0.9, 0.9 - 4.302653 * 0.1 / 3**0.5, 1), abs=1e-5
    )
    assert result.episodes.groupby(["agent", "run"]).ngroups == 4
