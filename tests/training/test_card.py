import importlib
from pathlib import Path

import pytest

import crowdsafe
from crowdsafe.policies.serialization import read_tensors

pytestmark = pytest.mark.usefixtures("working_directory")


def test_failed_card_evaluation_keeps_agent(tiny_overrides, monkeypatch):
    def raise_error(scenario):
        raise MemoryError("in /home/someone/site.toml")

    module = importlib.import_module("crowdsafe.api.train")
    monkeypatch.setattr(module, "_build_stress_scenarios", raise_error)
    crowdsafe.train("ppo", tiny_overrides, out="agent")
    assert "MemoryError: in site.toml" in Path("agent/README.md").read_text()
    assert read_tensors(Path("agent/weights.safetensors"))[1]["steps"] == 512
