"""Shared benchmark helpers: interleaved timing, subprocess measurement and table output."""

import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

type Measurement = Callable[[], float]
# A process inherits its parent's peak memory, so a small parent process takes the measurement.
_MEASURING_PROGRAM = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
run = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if run.returncode == 2 or "Traceback" in run.stderr:  # other statuses are verdicts
    sys.exit(run.stderr)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_interleaved(*measurements: Measurement, rounds: int = 5) -> list[float]:
    """Return each measurement's median. They alternate, so machine load affects all equally."""
    for measure in measurements:
        measure()
    samples = [[measure() for measure in measurements] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def measure_python_process(*arguments: str, **environment: str) -> tuple[float, float]:
    """Run Python with `arguments`. Return the seconds, and the largest process's peak megabytes."""
    command_line = [sys.executable, "-c", _MEASURING_PROGRAM, sys.executable, *arguments]
    seconds, kilobytes = subprocess.check_output(command_line, env=os.environ | environment).split()
    return float(seconds), float(kilobytes) / 1024


def measure_command(*arguments: str, **environment: str) -> tuple[str, str]:
    """Run the command line with `arguments`, and return its formatted time and peak memory."""
    seconds, megabytes = measure_python_process("-m", "crowdsafe", *arguments, **environment)
    return f"{seconds:.1f} s", f"{megabytes:.0f} MB"


def write_recording(directory: str, pedestrian_count: int) -> dict[str, object]:
    """Write 8 s tracks that start every 0.5 s. Return the overrides that replay them."""
    rows = [
        f"{2 * track + frame} {track} {frame * 0.3 - 5:.2f} {track % 13 / 2 - 3}"
        for track in range(pedestrian_count)
        for frame in range(33)
    ]
    (path := Path(directory, f"{pedestrian_count}.txt")).write_text("\n".join(rows))
    return {"crowd.model": "recorded", "crowd.file": str(path), "crowd.fps": 4, "crowd.count": 0}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, one row at a time."""
    print(f"\n{title} ({platform.machine()}, Python {platform.python_version()})\n")
    print("|", " | ".join(header), "|")
    print("|" + "---|" * len(header))
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
