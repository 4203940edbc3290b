"""`--trajectories`: what the file holds, however the run is divided or interrupted."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crowdsafe
from crowdsafe import InputError
from crowdsafe.evaluation import runner
from crowdsafe.evaluation.chunk_store import ChunkStore
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.evaluation.replay import record_episode_table
from crowdsafe.execution.executor import WorkerPool
from crowdsafe.policies.loading import load_policy
from crowdsafe.trajectory.selection import TrajectorySelection
from crowdsafe.trajectory.table import TRAJECTORY_COLUMNS

LARGE_CROWD = {"crowd.count": 999, "crowd.width": 400, "world.time_limit": 20_000}


@pytest.fixture(autouse=True)
def use_short_chunks(tmp_path, monkeypatch):
    """Record circle-5 in chunks of 10 episodes, and write no report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "_MAX_CHUNK_ROWS", 10 * 101 * 6)
    monkeypatch.setattr("crowdsafe.api.results.Results._write", lambda *_: None)


def export_table(*agents, out="out", trajectories="all", subcommand=crowdsafe.evaluate, **options):
    options = {"episodes": 30, "out": out, "trajectories": trajectories} | options
    result = subcommand("circle-5", *agents or ["orca"], **options)
    return pd.read_parquet(f"{out}/trajectories.parquet"), result


def interrupt_export(monkeypatch, trajectories):
    """Save the chunks of 30 episodes, and stop before anything is published."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "_build_policy_run", raise_interrupt)
        export_table(trajectories=trajectories)


def test_file_equals_the_replay_of_each_episode_in_order():
    overrides = {"crowd.on_arrival": "respawn", "crowd.count": [2, 5]}
    table, result = export_table("straight", "orca", episodes=12, batch_size=4, set=overrides)
    runs = [score.runs[0].policy_run for score in result.grid.first.scores]
    replays = [record_episode_table(r.chunk, r.policy, i)[0] for r in runs for i in range(12)]
    pd.testing.assert_frame_equal(table, pd.concat(replays, ignore_index=True), check_exact=True)
    assert [path.name for path in Path("out").iterdir()] == ["trajectories.parquet"]


@pytest.mark.parametrize("options", [{"batch_size": 3}, {"workers": 2}])
def test_table_is_independent_of_batches_and_workers(options):
    assert export_table(out="other", **options)[0].equals(export_table()[0])


def test_recording_does_not_change_the_results():
    expected = crowdsafe.evaluate("circle-5", "orca", episodes=30).episodes
    assert export_table()[1].episodes.equals(expected)


def test_file_matches_the_scored_rows_of_an_unrepeatable_policy():
    rng = np.random.default_rng(0)
    table, result = export_table(lambda state: rng.random((len(state["mask"]), 2)), episodes=5)
    robot = table[table.body == "robot"]
    path_lengths = np.hypot(robot.vx, robot.vy).groupby(robot.episode).sum() * 0.25
    np.testing.assert_allclose(path_lengths, result.episodes.path_length, rtol=1e-5)


def test_failures_selects_collisions_and_timeouts():
    table, result = export_table(trajectories="failures", set={"world.time_limit": 11})
    episodes = result.episodes
    assert set(episodes.outcome) == {"success", "collision", "timeout"}
    assert (
        table.episode.unique().tolist() == episodes.query("outcome != 'success'").episode.tolist()
    )


def test_no_failures_gives_an_empty_table():
    table, _ = export_table(trajectories="failures", set={"crowd.count": 0})
    assert (len(table), tuple(table.columns)) == (0, TRAJECTORY_COLUMNS)


@pytest.mark.parametrize("value, count", [(1, 1), ("13", 13), (99, 30), (" ALL ", 30)])
def test_a_number_selects_the_first_episodes(value, count):
    assert export_table(trajectories=value)[0].episode.unique().tolist() == list(range(count))


@pytest.mark.parametrize("agent", ["straight", lambda state: state["mask"][:, [0, 0]] * 0])
def test_deterministic_scenario_has_one_episode(agent):
    table, result = export_table(agent, set={"crowd.count": 0, "world.time_limit": 9})
    assert table.episode.unique().tolist() == result.episodes.episode.tolist() == [0]


def test_sweep_and_seeds_have_the_leading_columns_of_the_episode_table():
    vary = {"crowd.count": [1, 2], "crowd.on_arrival": ["respawn", "new_goal"]}
    table, result = export_table(
        {"a": ["ppo", "cppo"]}, subcommand=crowdsafe.sweep, vary=vary, episodes=2
    )
    keys = [*vary, "agent", "run", "episode"]
    assert list(table.columns[:5]) == keys
    steps = table.groupby(keys, sort=False).step.max().reset_index()
    assert steps.values.tolist() == result.episodes[[*keys, "steps"]].values.tolist()


@pytest.mark.parametrize(
    "first, second, is_rerun",
    [
        ("all", "all", False),
        ("all", "failures", False),
        ("all", 13, False),
        ("failures", "all", True),
        (3, "failures", True),
        (None, 13, True),
    ],
)
def test_resumed_run_reruns_only_for_missing_trajectories(monkeypatch, first, second, is_rerun):
    expected, _ = export_table(out="expected", trajectories=second)
    interrupt_export(monkeypatch, first)
    add, starts = ChunkStore.add, []
    monkeypatch.setattr(ChunkStore, "add", lambda s, i, r: starts.append(i) or add(s, i, r))
    assert export_table(trajectories=second)[0].equals(expected)
    assert bool(starts) == is_rerun


def test_truncated_work_file_is_recorded_again(monkeypatch):
    interrupt_export(monkeypatch, "all")
    [path] = Path("out/unfinished").glob("*-10.arrow")
    path.write_bytes(path.read_bytes()[:1000])
    assert export_table()[0].equals(export_table(out="expected")[0])


def test_resuming_without_trajectories_leaves_no_work_files(monkeypatch):
    interrupt_export(monkeypatch, "all")
    Path("out/keep.txt").touch()
    crowdsafe.evaluate("circle-5", "orca", episodes=30, out="out")
    assert [path.name for path in Path("out").iterdir()] == ["keep.txt"]


def test_recorded_command_repeats_the_export(cli):
    table, result = export_table(trajectories="failures")
    assert cli(*shlex.split(result.command)[1:]).returncode == 0
    assert pd.read_parquet("NEW_DIRECTORY/trajectories.parquet").equals(table)


@given(stop=st.integers(1, 60), count=st.integers(1, 60), worker_count=st.integers(1, 3))
def test_chunks_cover_the_run_and_recorded_ones_are_short(stop, count, worker_count):
    scenario, selection = crowdsafe.load_scenario("circle-5"), TrajectorySelection(stop)
    chunk = EpisodeChunk(scenario, "a", "orca", 0, range(count), trajectories=selection)
    store = ChunkStore(chunk, load_policy("orca", "a"), None)
    ranges = [c.episodes for c in runner._split_missing(store, count, WorkerPool(worker_count))]
    assert list(itertools.chain(*ranges)) == list(range(count))
    assert max(len(episodes) for episodes in ranges if episodes.start < stop) <= 10


@pytest.mark.parametrize("value", ["some", "", "1.5", "-1", 0, 2.5, True, "9" * 5000])
def test_invalid_selection_is_refused(value):
    with pytest.raises(InputError, match=r"--trajectories is .*; give"):
        export_table(trajectories=value)


@pytest.mark.parametrize(
    "scenario, options, message",
    [
        ("circle-5", {}, "Add --out DIR"),
        ("Pendulum-v1", {"out": "out"}, "--trajectories needs .* is a Gymnasium task"),
        (
            "circle-5",
            {"out": "out", "set": LARGE_CROWD},
            "over the limit of 50,000,000",
        ),
    ],
)
def test_impossible_export_is_refused_before_any_output(scenario, options, message):
    with pytest.raises(InputError, match=message):
        crowdsafe.evaluate(scenario, "straight", trajectories="all", **options)
    assert not Path("out").exists()
