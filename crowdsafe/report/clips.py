"""Video clips for a report: each agent's worst episodes, and an example of each kind of failure."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from crowdsafe.assess.comparison import AgentScore, Comparison
from crowdsafe.assess.episode_selection import find_worst_episodes, replay_and_verify
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.metrics.base import Direction
from crowdsafe.metrics.failures import FAILURE_KINDS
from crowdsafe.rendering.frames import FrameRenderer, encode_png
from crowdsafe.rendering.video import write_video
from crowdsafe.report.formatting import format_run_name, format_settings
from crowdsafe.sim.types import COLLISION, OUTCOME_NAMES
from crowdsafe.trajectory.trajectory import Trajectory

FPS = 16
MAX_AGENTS = 12
TARGET_CLIP_COUNT, MAX_CLIPS_PER_AGENT = 6, 3


class EmbeddedClip(NamedTuple):
    """A clip to embed in HTML: its caption, the MP4 file, and its last frame as a PNG file."""

    caption: str
    video: bytes
    poster: bytes


def render_embedded_clip(
    trajectories: Sequence[Trajectory],
    caption: str,
    color_index: int = 0,
    size: int = 368,
    max_seconds: float = 10,
) -> EmbeddedClip:
    """Render `trajectories` side by side as one clip.

    Args:
        trajectories: One episode for each panel.
        caption: The text under the clip.
        color_index: The index of the first panel's agent color.
        size: The width of a panel, in pixels.
        max_seconds: A longer episode is shown at an integer multiple of real time.
    """
    renderer = FrameRenderer(trajectories, size, color_index)
    duration = max(t.end_time for t in trajectories) - min(t.start_time for t in trajectories)
    speed = max(math.ceil(duration / max_seconds), 1)
    caption += f" Shown at {speed:g}× speed." if speed > 1 else ""
    with TemporaryDirectory() as directory:
        path, frames = Path(directory, "clip.mp4"), renderer.render_frames(trajectories, FPS, speed)
        write_video(frames, renderer.surface.size, FPS, path)
        return EmbeddedClip(caption, path.read_bytes(), encode_png(renderer.surface))


def _render_episode(
    score: AgentScore, run_index: int, episode: int, color_index: int, prefix: str = ""
) -> Iterator[EmbeddedClip]:
    """Yield the clip of one episode, or nothing if the run can't supply its trajectory."""
    run, trajectory, warning = score.runs[run_index], None, None
    if run.trajectory_source:
        trajectory = run.trajectory_source(episode)
    elif run.policy_run:
        trajectory, warning = replay_and_verify(run.policy_run, episode)
    if trajectory is None:
        return
    row = run.results[episode]
    label = episode if run.episode_labels is None else run.episode_labels[episode]
    name = format_run_name(score.name, run_index, len(score.runs))
    caption = f"{prefix}{name}, episode {label}: {OUTCOME_NAMES[int(row['outcome'])]}"
    if row["outcome"] == COLLISION:
        caption += " with a wall" if trajectory.collided_pedestrian is None else ""
        caption += f" at {row['impact_speed']:.2f} m/s"
    yield render_embedded_clip([trajectory], f"{caption}. {warning or ''}", color_index)


def render_worst_clips(comparison: Comparison) -> Iterator[EmbeddedClip]:
    """Yield clips of the worst episodes of each agent in `comparison`, over all its runs."""
    if comparison.failure_metric.direction == Direction.NEUTRAL:
        return  # No outcome is a known failure, and the task's renderer may need missing packages.
    metrics = comparison.metrics.values()
    count = min(max(TARGET_CLIP_COUNT // len(comparison.scores), 1), MAX_CLIPS_PER_AGENT)
    for agent_index, score in enumerate(comparison.scores[:MAX_AGENTS]):
        candidates = [
            (run_index, episode)
            for run_index, run in enumerate(score.runs)
            for episode in find_worst_episodes(run.results, count, metrics)
        ]
        rows = np.array([score.runs[index].results[episode] for index, episode in candidates])
        for index in find_worst_episodes(rows, count, metrics):
            yield from _render_episode(score, *candidates[index], agent_index)


def render_failure_kind_clips(grid: SweepGrid) -> Iterator[EmbeddedClip]:
    """Yield the first episode of each failure kind, from the agent and point with most of them."""
    scores = [(s, index, p) for p in grid.points for index, s in enumerate(p.comparison.scores)]
    for code, kind in enumerate(FAILURE_KINDS):
        score, agent_index, point = max(scores, key=lambda entry: entry[0].failures.get(kind, 0))
        if kind in score.failures:
            run_index, episode = next(
                (run_index, int(episode))
                for run_index, run in enumerate(score.runs)
                for episode in np.flatnonzero(run.results["failure"] == code)
            )
            settings = f"{format_settings(point.settings)}, " if point.settings else ""
            prefix = f"{kind.capitalize()}. {settings}"
            yield from _render_episode(score, run_index, episode, agent_index, prefix)
