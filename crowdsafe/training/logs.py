"""The training log, as CSV and as TensorBoard events."""

import csv
import io
import itertools
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from crowdsafe.files import handle_write_errors, write_text
from crowdsafe.training.config import LOG_FILENAME, TENSORBOARD_DIRECTORY_NAME


class TrainingLog:
    """`log.csv` and `tensorboard/` in the output directory, the parent of `work_directory`.

    A run resumes from a private copy of `log.csv` in `work_directory`, which also reveals a user's
    edits. Rows after `resumed_steps` environment steps are newer than the checkpoint, and dropped.
    """

    def __init__(self, work_directory: Path, resumed_steps: int) -> None:
        output_directory = work_directory.parent
        self._path, self._copy_path = output_directory / LOG_FILENAME, work_directory / LOG_FILENAME
        self._events_path = output_directory / TENSORBOARD_DIRECTORY_NAME / "events.out.tfevents.0"
        # A format 1 run has no private copy.
        if resumed_steps and not self._copy_path.exists() and _read_rows(self._path):
            write_text(self._copy_path, self._path.read_text("utf-8"))
        rows = _read_rows(self._copy_path)
        self._rows = [row for row in rows if int(row["steps"]) <= resumed_steps]
        self._event_count = 0
        self._start_time = time.time() - (float(self._rows[-1]["seconds"]) if self._rows else 0)

    def add_row(self, steps: int, entries: dict[str, float]) -> None:
        """Buffer a row at `steps` environment steps. `entries` must include "seconds"."""
        cells = {name: f"{value:.6g}" for name, value in entries.items()}
        self._rows.append({"steps": str(steps)} | cells)

    def save(self) -> None:
        """Write all rows. `log.csv` is replaced atomically, so it is readable at any time."""
        text = io.StringIO()
        columns = dict.fromkeys(["steps", *(name for row in self._rows for name in row)])
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        self._back_up_edits()
        write_text(self._path, text.getvalue())
        write_text(self._copy_path, text.getvalue())
        self._append_events()

    def _back_up_edits(self) -> None:
        """Rename `log.csv` to an unused `log.backup-N.csv` if it differs from the private copy."""
        with handle_write_errors(self._path):
            expected = self._copy_path.read_bytes() if self._copy_path.exists() else None
            if self._path.exists() and self._path.read_bytes() != expected:
                backups = (self._path.with_suffix(f".backup-{n}.csv") for n in itertools.count(1))
                self._path.rename(next(path for path in backups if not path.exists()))

    def _append_events(self) -> None:
        # `SummaryWriter` writes on a background thread, where a full disk prints a traceback.
        mode = "ab" if self._event_count else "wb"
        with handle_write_errors(self._events_path), self._events_path.open(mode) as file:
            for row in self._rows[self._event_count :]:
                values = [
                    {"tag": name, "simple_value": float(value)}
                    for name, value in row.items()
                    if value and name != "steps"
                ]
                wall_time = self._start_time + float(row["seconds"])
                event = Event(
                    wall_time=wall_time, step=int(row["steps"]), summary={"value": values}
                )
                RecordWriter(file).write(event.SerializeToString())
        self._event_count = len(self._rows)


def _read_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of the log at `path`, or no rows if it is missing or is not a log."""
    try:
        rows = list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))
        for row in rows:  # These conversions raise if a cell is missing or is not a number.
            int(row["steps"]), float(row["seconds"]), [float(cell or 0) for cell in row.values()]
    except OSError, ValueError, KeyError, TypeError, csv.Error:
        return []
    return rows
