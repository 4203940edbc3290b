"""The time and memory of `evaluate --out` with all trajectories, and without any."""

import resource
import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import measure_python_process, print_table

ROUNDS = 3


def measure_evaluation(agent: str, episodes: int, *options: str) -> list[float]:
    """Return the wall seconds, CPU seconds, peak megabytes and megabytes written of one command."""
    with TemporaryDirectory() as directory:
        arguments = "evaluate", "circle-10", agent, "--episodes", str(episodes), "--out", directory
        start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds, megabytes = measure_python_process("-m", "crowdsafe", *arguments, *options)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds
        byte_count = sum(path.stat().st_size for path in Path(directory).glob("*.parquet"))
    return [seconds, cpu_seconds, megabytes, byte_count / 2**20]


def iter_rows() -> Iterator[list[str]]:
    measure_evaluation("orca", 10, "--trajectories", "all")  # Compiles the kernels.
    for agent, episodes in (("orca", 25_000), ("orca", 100_000), ("straight", 100_000)):
        samples = [
            measure_evaluation(agent, episodes)
            + measure_evaluation(agent, episodes, "--trajectories", "all")
            for _ in range(ROUNDS)
        ]
        medians = list(map(statistics.median, zip(*samples, strict=True)))
        wall, cpu, memory, size = zip(medians[:4], medians[4:], strict=True)
        yield [
            agent,
            f"{episodes:,}",
            *(f"{a:.1f} s → {b:.1f} s ({b / a:.1f}×)" for a, b in (wall, cpu)),
            f"{memory[0]:.0f} MB → {memory[1]:.0f} MB",
            f"{size[1]:,.0f} MB",
        ]


if __name__ == "__main__":
    header = ["agent", "episodes", "wall time", "CPU time", "peak memory", "file"]
    print_table("circle-10, without and with --trajectories all", header, iter_rows())
