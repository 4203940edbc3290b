from pathlib import Path

import pytest

from crowdsafe.plugins.registry import DIRECT_REGISTRATIONS


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Change to an empty directory, and return a function that writes files by relative path."""
    monkeypatch.chdir(tmp_path)

    def write_texts(texts):
        for name, text in texts.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    yield write_texts
    DIRECT_REGISTRATIONS.clear()
