"""`crowdsafe.render` and its result."""

import base64
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crowdsafe.api.command import as_command
from crowdsafe.api.progress import show_progress
from crowdsafe.api.runner import CommandRunner, RunOptions
from crowdsafe.assess.episode_selection import (
    find_differing_episodes,
    find_worst_episode,
    replay_and_verify,
    validate_episode_choice,
)
from crowdsafe.config.settings import Overrides
from crowdsafe.errors import InputError, escape_control_characters, validate_integer
from crowdsafe.evaluation.replay import replay_episode
from crowdsafe.files import (
    check_new_file,
    create_new_file,
    iterate_numbered_paths,
    parse_output_path,
)
from crowdsafe.plugins.activation import PluginSources
from crowdsafe.policies.loading import parse_policy_entries
from crowdsafe.rendering.frames import FINAL_FRAME_SECONDS, FrameRenderer
from crowdsafe.rendering.video import write_video
from crowdsafe.report.formatting import format_run_name
from crowdsafe.scenario.loading import ScenarioSource
from crowdsafe.sim.types import OUTCOME_NAMES
from crowdsafe.trajectory.trajectory import Trajectory

VIDEO_SUFFIXES, STILL_SUFFIXES = (".mp4", ".gif"), (".png", ".pdf", ".svg")
MAX_PANELS, MAX_VIDEO_SECONDS = 12, 3600


@dataclass(frozen=True, repr=False)
class Clip:
    """The result of `render`. A notebook displays it, unless it is a PDF.

    Attributes:
        path: The file that was written.
        episode: The index of the episode.
        trajectories: The trajectory in each panel.
        notes: Remarks on how the episode was chosen and replayed.
    """

    path: Path
    episode: int
    trajectories: Sequence[Trajectory]
    notes: Sequence[str]

    def __repr__(self) -> str:
        outcomes = (
            f"  {trajectory.name}: {OUTCOME_NAMES[trajectory.outcome]} at "
            f"{trajectory.end_time:.1f} s, return {trajectory.total_return:.5g}"
            for trajectory in self.trajectories
        )
        lines = [f"Episode {self.episode} is in {self.path}", *outcomes, *self.notes]
        return "\n".join(map(escape_control_characters, lines))

    def _repr_html_(self) -> str | None:
        if (suffix := self.path.suffix.lower()) == ".pdf":
            return None
        data = base64.b64encode(self.path.read_bytes()).decode()
        attrs = f'src="data:{mimetypes.types_map[suffix]};base64,{data}" style="max-width:100%"'
        return f"<video controls {attrs}></video>" if suffix == ".mp4" else f"<img {attrs}>"


@as_command
def render(
    scenario: ScenarioSource,
    *agents: object,
    episode: int | str = 0,
    episodes: int | None = None,
    seed: int = 0,
    set: Overrides = None,
    out: str | Path | None = None,
    size: int | None = None,
    fps: int | None = None,
    speed: float | None = None,
    progress: bool = True,
    plugins: PluginSources = (),
) -> Clip:
    """Draw agents side by side in one of the test episodes that `evaluate` scores.

    Args:
        scenario: A built-in name, a scenario file, a Gymnasium id or a loaded scenario.
        *agents: Up to 12 agents, in any form that `evaluate` takes. Each gets a panel.
        episode: An episode index; `"worst"` for the first agent's worst episode; or `"differ"` for
            the first episode in which the agents' outcomes differ.
        episodes: The number of episodes to search. The default is `metrics.episodes`.
        seed: The seed of the test episodes.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        out: A new file: a video (.mp4, .gif) or a still (.png, .pdf, .svg). The default is an
            .mp4 file in `videos/`.
        size: The width of a video's panel in pixels, an even number from 240 to 2160. The default
            is 640 for one panel and 480 for several, or 480 and 320 in a GIF.
        fps: A video's frames per second. The default is 30, or 20 in a GIF.
        speed: A video's playback speed as a multiple of real time. The default is 1.
        progress: Whether to show a progress bar in a terminal or notebook.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The path of the file, and the episode that it shows.

    Raises:
        InputError: If an argument is invalid, a policy fails, or `out` exists or can't be written.
    """
    entries = parse_policy_entries(agents)
    runner = CommandRunner(scenario, entries, RunOptions(episodes, seed, set, progress=progress))
    name = runner.require_single_scenario().name
    path = choose_output_file(out, name, episode, VIDEO_SUFFIXES + STILL_SUFFIXES)
    labels = [
        format_run_name(entry.name, run_index, len(entry.sources))
        for entry in entries
        for run_index in range(len(entry.sources))
    ]
    if len(labels) > MAX_PANELS:
        raise InputError(
            f"render draws at most {MAX_PANELS} agents, not {len(labels)}. Give fewer."
        )
    video_options = _resolve_video_options(path, len(labels), size, fps, speed)
    episode = validate_episode_choice(episode, episodes, runner.evaluator)
    notes: list[str] = []
    if isinstance(episode, int):
        replays = [replay_episode(*pair, episode)[0] for pair in runner.evaluator.assignments]
    else:
        replays, notes = _search_and_replay(runner, episode)
    replays = [replace(replay, name=label) for replay, label in zip(replays, labels, strict=True)]
    with create_new_file(path) as temporary_path:
        if video_options:
            _write_clip(replays, *video_options, temporary_path, progress)
        else:
            _write_still(replays, temporary_path)
    return Clip(path, replays[0].episode, replays, notes)


def choose_output_file(
    out: str | Path | None, scenario_name: str, episode: int | str, suffixes: Sequence[str]
) -> Path:
    """Return the path of a new, writable file.

    Args:
        out: The user's path, or None for an unused name in `videos/`.
        scenario_name: The first part of the default name.
        episode: The second part of the default name.
        suffixes: The allowed suffixes. The first is the default.

    Raises:
        InputError: If the file exists, can't be written, or has another suffix.
    """
    if out is None:
        stem = re.sub(r"[^\w-]+", "_", f"{scenario_name:.60}-{episode!s:.20}")
        paths = iterate_numbered_paths(Path("videos", stem + suffixes[0]))
        out = next(path for path in paths if not path.exists(follow_symlinks=False))
    return check_new_file(parse_output_path(out), suffixes)


def _resolve_video_options(
    path: Path, panel_count: int, size: int | None, fps: int | None, speed: float | None
) -> tuple[int, int, float] | None:
    """Return the validated `size`, `fps` and `speed` with their defaults, or None for a still."""
    if path.suffix.lower() in STILL_SUFFIXES:
        if (size, fps, speed) != (None, None, None):
            raise InputError(f"{path}: a still has no --size, --fps or --speed. Remove the option.")
        return None
    default_size, default_fps, max_fps = 640 if panel_count == 1 else 480, 30, 120
    if path.suffix.lower() == ".gif":
        default_size, default_fps, max_fps = 480 if panel_count == 1 else 320, 20, 50
    size = validate_integer("--size", default_size if size is None else size, 240, 2160)
    if size % 2:
        raise InputError(f"--size is {size}; video needs an even number, such as {size + 1}.")
    fps = validate_integer("--fps", default_fps if fps is None else fps, 1, max_fps)
    if speed is not None and not 0.01 <= speed <= 1000:
        raise InputError(f"--speed is {speed}; give a number from 0.01 to 1,000.")
    return size, fps, speed or 1.0


def _search_and_replay(runner: CommandRunner, criterion: str) -> tuple[list[Trajectory], list[str]]:
    """Return the trajectories and notes of the episode for `criterion`, "worst" or "differ"."""
    with runner.show_progress("Searching") as on_progress:
        runs = [run for entry_runs in runner.run_episodes(on_progress)[0] for run in entry_runs]
    count = max(len(run.results) for run in runs)
    if criterion == "worst":
        episode = find_worst_episode(runs[0])
        note = f"It is the worst of {count:,} episodes for {runs[0].chunk.name}."
    elif len(differing_episodes := find_differing_episodes(runs)):
        episode = int(differing_episodes[0])
        note = f"Outcomes differ in {len(differing_episodes):,} of {count:,} episodes."
    else:
        raise InputError(
            f"--episode differ: the outcomes agree in all {count:,} episodes. Give more --episodes."
        )
    trajectories, warnings = zip(*(replay_and_verify(run, episode) for run in runs), strict=True)
    return list(trajectories), [note, *filter(None, warnings)]


def _write_clip(
    trajectories: list[Trajectory], size: int, fps: int, speed: float, path: Path, progress: bool
) -> None:
    seconds = max(trajectory.end_time for trajectory in trajectories) / speed + FINAL_FRAME_SECONDS
    if seconds > MAX_VIDEO_SECONDS:
        raise InputError(
            f"At --speed {speed:g} the video lasts {seconds:,.0f} s, over the limit of "
            f"{MAX_VIDEO_SECONDS:,} s. Raise --speed."
        )
    renderer = FrameRenderer(trajectories, size)
    with show_progress("Drawing", round(seconds * fps), progress) as advance:
        frames = (advance(1) or frame for frame in renderer.render_frames(trajectories, fps, speed))
        write_video(frames, renderer.surface.size, fps, path)


def _write_still(trajectories: list[Trajectory], path: Path) -> None:
    from crowdsafe.rendering.figures import save_figure
    from crowdsafe.rendering.still import plot_trajectories

    save_figure(plot_trajectories(trajectories), path, path.suffix[1:].lower())
