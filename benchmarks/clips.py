"""The speed of `render` against a Matplotlib animation, and the cost of a large report."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import matplotlib
import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from matplotlib.animation import FFMpegWriter, FuncAnimation
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from timing import measure_command, measure_interleaved, print_table

import crowdsafe
from crowdsafe.rendering.frames import FINAL_FRAME_SECONDS
from crowdsafe.rendering.layout import compute_viewport
from crowdsafe.rendering.video import MP4_OPTIONS
from crowdsafe.trajectory.trajectory import CrowdTrajectory

FPS, WIDTH, HEIGHT = 30, 640, 704
matplotlib.rcParams["animation.ffmpeg_path"] = get_ffmpeg_exe()
_file_counter = itertools.count()


def time_render(overrides: dict[str, object], directory: str) -> float:
    """Return the seconds that `render` takes to load, simulate, draw and encode one episode."""
    start_time = perf_counter()
    crowdsafe.render(
        "plaza", "ppo", set=overrides, episode=1, out=f"{directory}/{next(_file_counter)}.mp4"
    )
    return perf_counter() - start_time


def time_matplotlib_animation(trajectory: CrowdTrajectory, directory: str) -> float:
    """Return the seconds to animate `trajectory` with reused artists and `MP4_OPTIONS`."""
    start_time, figure = perf_counter(), Figure(figsize=(WIDTH / 100, HEIGHT / 100), dpi=100)
    (x, y), sides = compute_viewport(trajectory.scenario, [trajectory])
    side = sides.max()
    axes = figure.add_subplot(
        xlim=(x - side / 2, x + side / 2), ylim=(y - side / 2, y + side / 2), aspect=1
    )
    discs = [axes.add_patch(Circle((0, 0), radius)) for radius in trajectory.radii[0]]
    trails, clock = [axes.plot([], [])[0] for _ in discs], axes.set_title("")

    def update_artists(frame: int) -> None:
        paths = trajectory.compute_paths(frame / FPS - 2, frame / FPS)
        for disc, trail, path in zip(discs, trails, np.swapaxes(paths, 0, 1), strict=True):
            disc.center = path[-1]
            trail.set_data(*path.T)
        clock.set_text(f"{frame / FPS:.1f} s")

    frame_count = math.ceil((trajectory.end_time + FINAL_FRAME_SECONDS) * FPS)
    FuncAnimation(figure, update_artists, frame_count).save(
        f"{directory}/reference.mp4", FFMpegWriter(FPS, extra_args=MP4_OPTIONS), dpi=100
    )
    return perf_counter() - start_time


def measure_render_times(directory: str) -> Iterator[list[str]]:
    """Yield a table row for each crowd size. Clips are written in `directory`."""
    for count, width in ((0, 10), (10, 10), (100, 32)):
        overrides = {"crowd.count": count, "crowd.width": width, "disturb.action_noise": 0.01}
        still = crowdsafe.render(
            "plaza", "ppo", set=overrides, episode=1, out=f"{directory}/{count}.png"
        )
        (trajectory,) = still.trajectories
        seconds, reference_seconds = measure_interleaved(
            partial(time_render, overrides, directory),
            partial(time_matplotlib_animation, trajectory, directory),
            rounds=3,
        )
        yield [
            count,
            f"{trajectory.end_time + FINAL_FRAME_SECONDS:.1f} s",
            f"{seconds:.2f} s",
            f"{reference_seconds:.2f} s",
            f"{reference_seconds / seconds:.1f}×",
        ]


def measure_peak_memory(directory: str) -> Iterator[list[str]]:
    """Yield a table row for each format and clip length. Clips are written in `directory`."""
    for suffix, speed in itertools.product(("mp4", "gif"), (1, 0.1)):
        out = f"{directory}/slow-{speed}.{suffix}"
        yield [
            suffix,
            f"{1 / speed:g}×",
            *measure_command("render", "circle-10", "ppo", "--speed", str(speed), "--out", out),
        ]


def measure_report_cost(directory: str) -> Iterator[list[str]]:
    """Yield a table row for each episode count. Reports are written in `directory`."""
    for episodes in (10_000, 1_000_000):
        result = crowdsafe.evaluate("circle-10", "orca", "straight", episodes=episodes)
        out, start_time = Path(tempfile.mkdtemp(dir=directory)), perf_counter()
        result._write(out)
        size = (out / "report.html").stat().st_size / 1e6
        yield [f"{episodes:,}", f"{perf_counter() - start_time:.1f} s", f"{size:.1f} MB"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        header = ["people", "clip", "crowdsafe", "matplotlib", "ratio"]
        print_table(
            f"One clip of {WIDTH}×{HEIGHT} at {FPS} frames a second",
            header,
            measure_render_times(directory),
        )
        header = ["format", "length", "time", "peak memory"]
        print_table("crowdsafe render circle-10 ppo", header, measure_peak_memory(directory))
        header = ["episodes of each of two agents", "all the files of --out", "report.html"]
        print_table("The report", header, measure_report_cost(directory))
