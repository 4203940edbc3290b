from pathlib import Path

import pytest

from crowdsafe.training.logs import TrainingLog

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("is_resumed", [False, True])
def test_edited_log_is_backed_up(is_resumed):
    log = TrainingLog(Path("unfinished"), 0)
    log.add_row(1, {"seconds": 1})
    log.save()
    Path("log.csv").write_text("my notes")
    Path("tensorboard/notes.txt").write_text("my curves")
    log = TrainingLog(Path("unfinished"), 1) if is_resumed else log
    for steps in (2, 3):
        log.add_row(steps, {"seconds": steps})
        log.save()
    assert Path("log.csv").read_text() == "steps,seconds\n1,1\n2,2\n3,3\n"
    assert [path.read_text() for path in Path().glob("log.backup-*")] == ["my notes"]
    assert Path("tensorboard/notes.txt").read_text() == "my curves"
