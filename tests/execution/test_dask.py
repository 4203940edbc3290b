import shutil
import socket
from pathlib import Path

import pytest
from distributed import LocalCluster

import crowdsafe
from crowdsafe.policies.catalog import list_shipped_agents


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local_cluster:
        yield local_cluster.scheduler_address


def test_workers_match_local_results_after_a_kill_and_a_code_edit(
    cluster, tmp_path, monkeypatch, write_policy
):
    monkeypatch.chdir(tmp_path)  # The cluster's workers have another working directory.
    shutil.copytree(list_shipped_agents()["ppo"], "mine")

    def compute_rows(**options):
        agents = "policy.py:act", "mine"
        return crowdsafe.evaluate("circle-5", *agents, episodes=200, **options).episodes

    write_policy(tmp_path)
    local = compute_rows()
    for options in ({"workers": 2}, {"cluster": cluster}):
        Path("trigger").touch()
        assert compute_rows(**options).equals(local)
        assert not Path("trigger").exists()

    write_policy(tmp_path, drift=0.25)  # The workers must not reuse the old module.
    assert compute_rows(cluster=cluster).equals(edited := compute_rows())
    assert not edited.equals(local)


def test_training_on_a_cluster_matches_local_training(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(list_shipped_agents()["ppo"], "start")
    overrides = {"start_from": "start", "steps": 20_000, "spsa.episodes": 16, "spsa.calibration": 1}
    overrides |= {"validation.episodes": 50, "validation.times": 2, "metrics.episodes": 10}
    local = crowdsafe.train("spsa-mean", overrides, out="local")
    remote = crowdsafe.train("spsa-mean", overrides, out="remote", cluster=cluster)
    seeds = crowdsafe.train("spsa-mean", overrides, seeds=2, out="seeds", cluster=cluster)
    for result in (remote, seeds):
        assert result.log.query("run == 0").objective.equals(local.log.objective)
        for name in ("weights.safetensors", "recipe.toml", "README.md"):
            assert (result.folder / name).read_bytes() == (local.folder / name).read_bytes()
    assert (
        not seeds.log.query("run == 1").objective.reset_index(drop=True).equals(local.log.objective)
    )


def test_unresponsive_cluster_exits_2_with_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        run = cli("evaluate", "circle-5", "orca", "--cluster", address, "--out", "out")
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "no Dask scheduler answers" in run.stderr
    assert not Path("out").exists()


def test_workers_and_cluster_are_mutually_exclusive(cli):
    run = cli("evaluate", "plaza", "orca", "--cluster", "tcp://127.0.0.1:0", "--workers", 2)
    assert "Remove one" in run.stderr
