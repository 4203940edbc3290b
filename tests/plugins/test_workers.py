"""Plug-ins, those in the manual among them, give the same results on workers as in one process."""

import re
import site
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from distributed import Client, LocalCluster

import crowdsafe

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text("utf-8")
FILES = dict(re.findall(r'```python title="(.+?)"\n(.*?)```', PAGE, re.DOTALL))
ENTRY_POINTS = "[crowdsafe.plugins]\nlab = lab_offset.metrics\n"
HOPPER = Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml"


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as local_cluster:
        yield local_cluster.scheduler_address


def compare_runs(distribution, *arguments, **options):
    """Assert that `distribution` does not change the results, and return them."""
    expected = crowdsafe.evaluate(*arguments, episodes=6, **options)
    actual = crowdsafe.evaluate(*arguments, episodes=6, **options, **distribution)
    assert actual.episodes.equals(expected.episodes)
    assert actual.summary["agents"] == expected.summary["agents"]
    return actual


def test_documented_crowd_plugins_agree_on_two_workers(write_files):
    write_files(FILES)
    options = {"plugins": ["offset.py", "worse.py", "polite.py"], "set": {"crowd.model": "polite"}}
    result = compare_runs({"workers": 2}, "circle-5", "orca", **options)
    returns = result.episodes["return"].to_numpy()
    expected = np.minimum.outer(returns, returns).mean()
    assert result["orca"]["return_worse_of_two"].value == pytest.approx(expected)
    assert result.episodes.max_offset.nunique() > 1


def test_documented_environment_agrees_on_two_workers(write_files):
    write_files(FILES)
    result = compare_runs({"workers": 2}, "Ledge-v0", "ledge.py:act", plugins="ledge.py")
    assert result.episodes["return"].tolist() == result.episodes.steps.tolist()


def test_documented_mujoco_model_reaches_a_cluster(write_files, cluster):
    write_files({"my_hopper.py": FILES["my_hopper.py"], "my_hopper.xml": HOPPER.read_text()})

    def push(observation):
        return np.ones((len(observation), 3))

    result = compare_runs({"cluster": cluster}, "MyHopper-v0", push, plugins="my_hopper")
    stock_result = crowdsafe.evaluate("Hopper-v5", push, episodes=6)
    assert result.episodes.steps.tolist() == stock_result.episodes.steps.tolist()
    assert result["push"]["fall_rate"].value == 1


def test_a_cluster_imports_each_version_of_a_deferred_module(write_files, cluster):
    metric = "import crowdsafe\n@crowdsafe.register_metric('value')\ndef compute(_):\n"
    for value in (1, 2):
        write_files({"p/mine.py": f"{metric}    import helper\n    return helper.VALUE"})
        write_files({"p/helper.py": f"VALUE = {value}"})
        options = {"episodes": 2, "plugins": "p/mine.py", "cluster": cluster}
        assert crowdsafe.evaluate("circle-5", "orca", **options)["orca"]["value"].value == value
    assert (
        "value" not in crowdsafe.evaluate("circle-5", "orca", episodes=2, cluster=cluster).episodes
    )


def test_a_scripts_metric_reaches_a_cluster(write_files, cluster):
    crowdsafe.register_metric("last_step")(lambda trajectory: trajectory.step.max())
    episodes = crowdsafe.evaluate("circle-5", "orca", episodes=4, cluster=cluster).episodes
    assert episodes.last_step.tolist() == episodes.steps.tolist()


def test_a_scripts_environment_reaches_a_cluster(write_files, cluster):
    exec(FILES["ledge.py"], namespace := {"__name__": "__main__"})
    try:
        result = compare_runs({"cluster": cluster}, "Ledge-v0", namespace["act"])
    finally:
        del gymnasium.registry["Ledge-v0"]
    assert list(result.summary["plugins"]) == ["environment Ledge-v0"]


def test_an_installed_package_is_imported_on_a_cluster(write_files, cluster, monkeypatch):
    write_files({
        "site-packages/lab_offset/__init__.py": "",
        "site-packages/lab_offset/metrics.py": FILES["offset.py"],
        "site-packages/lab-1.dist-info/METADATA": "Name: lab\nVersion: 1\n",
        "site-packages/lab-1.dist-info/entry_points.txt": ENTRY_POINTS,
    })  # fmt: skip
    monkeypatch.syspath_prepend(directory := str(Path("site-packages").resolve()))
    with pytest.raises(crowdsafe.InputError, match=r"lab_offset.metrics.*ModuleNotFoundError"):
        crowdsafe.evaluate("circle-5", "orca", episodes=2, cluster=cluster)
    with Client(cluster, set_as_default=False) as client:
        client.run(site.addsitedir, directory)
    assert "max_offset" in compare_runs({"cluster": cluster}, "circle-5", "orca").episodes
