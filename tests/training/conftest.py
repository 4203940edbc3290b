import shutil
from pathlib import Path

import pytest


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty directory inside `tmp_path`."""
    (tmp_path / "source").mkdir()
    monkeypatch.chdir(tmp_path / "source")


@pytest.fixture
def tiny_overrides():
    """Recipe overrides for a run of two updates."""
    return {
        "scenario": "circle-5",
        "steps": 512,
        "update.worlds": 8,
        "metrics.episodes": 5,
        "validation": {"episodes": 5, "times": 1},
    }


@pytest.fixture
def move_agent(working_directory, tmp_path, monkeypatch):
    """Return a function that moves `agent`, deletes its source files and returns its new path."""

    def move_directory():
        source = Path.cwd()
        destination = Path("agent").rename(tmp_path / "moved")
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(source)
        for path in destination.rglob("*"):
            assert path.is_dir() or bytes(source) not in path.read_bytes(), path
        return destination

    return move_directory
