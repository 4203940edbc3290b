"""Files stored by an earlier release load with no loss."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import crowdsafe
from crowdsafe.config.settings import flatten_keys
from crowdsafe.policies.serialization import read_tensors, write_tensors

SAMPLE_DIRECTORIES = sorted((Path(__file__).parent / "data").glob("format-*"))


@pytest.fixture(params=SAMPLE_DIRECTORIES, ids=lambda path: path.name, autouse=True)
def enter_sample_directory(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "é and a space"))


@pytest.mark.parametrize("scenario", ["scenario.toml", "results/scenario.toml"])
def test_stored_scenario_and_agent_reproduce_stored_episodes(scenario):
    result = crowdsafe.evaluate(scenario, "agent", "straight")
    expected = pd.read_csv("results/episodes.csv")
    assert set(expected) <= set(result.episodes)
    assert result.episodes.outcome.tolist() == expected.outcome.tolist()
    assert result.episodes["return"].tolist() == pytest.approx(
        expected["return"].tolist(), abs=1e-3
    )


def test_summary_has_every_stored_metric():
    summary = crowdsafe.evaluate("scenario.toml", "agent", "straight").summary
    stored_summary = json.loads(Path("results/summary.json").read_text())
    actual = dict(flatten_keys(summary["agents"][0]["metrics"]))
    expected = dict(flatten_keys(stored_summary["agents"][0]["metrics"]))
    assert expected
    assert expected.keys() <= actual.keys()


def test_training_resumes_from_stored_checkpoint():
    stored_log = pd.read_csv("interrupted/log.csv")
    log = crowdsafe.train("recipe.toml", out="interrupted").log
    assert log.steps.tolist() == [256, 512, 768, 1024]
    assert log.seconds[:2].tolist() == stored_log.seconds.tolist()


@pytest.mark.parametrize(
    "file",
    [
        "recipe.toml",
        "interrupted/unfinished/job.json",
        "interrupted/unfinished/checkpoint.safetensors",
    ],
)
def test_newer_format_is_refused_and_checkpoint_is_kept(file):
    if (path := Path(file)).suffix == ".safetensors":
        tensors, header = read_tensors(path)
        write_tensors(path, tensors, header | {"format": 99})
    else:
        path.write_text(
            path.read_text().replace('t": 1', 't": 99', 1).replace("t = 1", "t = 99", 1)
        )
    with pytest.raises(crowdsafe.InputError, match=f"{path.name}: format: .* not 99. Upgrade"):
        crowdsafe.train("recipe.toml", out="interrupted")
    assert Path("interrupted/unfinished/checkpoint.safetensors").exists()
