"""`Log`: the rows of a log, grouped into episodes and tracks and sorted by time."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from crowdsafe.errors import InputError
from crowdsafe.logs.table import LogTable
from crowdsafe.scenario.formats.columns import MISSING_CELL

# A body is absent between two samples that are further apart than both of these.
MIN_ABSENCE_SECONDS, MIN_ABSENCE_INTERVALS = 3.0, 5
MAX_AGENTS = 200
_MAX_WRAP_SECONDS = 60  # between the rows on either side of midnight or the hour
_ROBOT_NAMES = "robot", "ego"
_PEDESTRIAN_NAMES = "pedestrian", "pedestrians", "ped", "person", "people", "human"


class ArrayGroup:
    """A dataclass of arrays that share their first axis, and are indexed together."""

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        fields = self.__dataclass_fields__  # type: ignore[attr-defined]
        return type(self)(**{name: getattr(self, name)[index] for name in fields})


@dataclass(frozen=True)
class Samples(ArrayGroup):
    """Rows sorted by episode, track and time. Each attribute has shape (rows,).

    Points and vectors are complex, in the log's coordinates. A value that the log lacks is NaN.

    Attributes:
        row: The position in the `LogTable`.
        episode: The index in `Log.episodes`.
        track: One number for each body of each episode.
        id: The body's id, or its rank from 1 if the ids are not all integers.
        time: Seconds after the robot's first sample in the episode.
        fitted_velocity: The estimate of `fit_noisy_velocities`, or NaN unless the track is noisy.
    """

    row: np.ndarray
    episode: np.ndarray
    track: np.ndarray
    id: np.ndarray
    time: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    fitted_velocity: np.ndarray
    radius: np.ndarray
    heading: np.ndarray
    goal: np.ndarray

    @cached_property
    def is_first(self) -> np.ndarray:
        """Whether each row starts a track."""
        return np.diff(self.track, prepend=-1) != 0

    @cached_property
    def interval(self) -> np.ndarray:
        """The seconds since the track's previous row, or NaN."""
        return np.where(self.is_first, np.nan, np.diff(self.time, prepend=0))

    @cached_property
    def displacement(self) -> np.ndarray:
        """The change of position since the track's previous row, or NaN."""
        return np.where(self.is_first, np.nan, np.diff(self.position, prepend=0))

    @cached_property
    def mean_velocity(self) -> np.ndarray:
        """The velocity since the track's previous row, or NaN."""
        return self.displacement * (1 / self.interval)  # Complex division by NaN would warn.

    @cached_property
    def is_continued(self) -> np.ndarray:
        """Whether the body was present since its previous row, so that it is interpolated."""
        is_absent = self.interval > MIN_ABSENCE_SECONDS
        if is_absent.any():
            intervals = pd.Series(self.interval).groupby(self.track)
            usual_interval = intervals.transform("quantile", 0.5, interpolation="lower").to_numpy()
            is_absent &= self.interval > MIN_ABSENCE_INTERVALS * usual_interval
        return ~self.is_first & ~is_absent

    def select_episode(self, episode: int) -> Self:
        """Return the rows of the episode whose index is `episode`."""
        return self[slice(*np.searchsorted(self.episode, [episode, episode + 1]))]

    def fill_radius(self, radius: float) -> Self:
        """Return the rows with each missing radius taken from the same track, or else `radius`."""
        radii = pd.Series(self.radius)
        if radii.hasnans and radii.count():
            radii = radii.groupby(self.track).ffill().groupby(self.track).bfill()
        return replace(self, radius=radii.fillna(radius).to_numpy())


@dataclass(frozen=True)
class Log:
    """The episodes of a log.

    Attributes:
        source: The file, or "log" for a data frame.
        episodes: The labels `agent`, `run` and `episode`, and `run_index`, which counts the runs of
            all agents. Agents are in their order in the log, and runs and episodes are sorted.
        robot: The robot's rows. It has at least two in every episode.
        pedestrians: The other rows.
    """

    source: str
    episodes: pd.DataFrame
    robot: Samples
    pedestrians: Samples

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The index in `robot` of each episode's first row, shape (episodes,)."""
        return np.flatnonzero(self.robot.is_first)

    @cached_property
    def last_rows(self) -> np.ndarray:
        """The index in `robot` of each episode's last row, shape (episodes,)."""
        return np.append(self.first_rows[1:], len(self.robot.time)) - 1

    @cached_property
    def goals(self) -> np.ndarray:
        """The last goal that the robot's rows give in each episode, or NaN, shape (episodes,)."""
        goal = self.robot.goal
        rows = np.maximum.accumulate(np.where(np.isnan(goal), -1, np.arange(len(goal))))
        rows = rows[self.last_rows]
        return np.where(rows >= self.first_rows, goal[rows], np.nan)

    def describe_episode(self, episode: int | np.integer) -> str:
        """Return " in episode 3 of orca" for the index `episode`, or "" if there is only one."""
        return _describe_episode(self.episodes, episode)


def _describe_episode(episodes: pd.DataFrame, index: int | np.integer) -> str:
    labels = episodes.iloc[index]
    run = f", run {labels['run']}" if episodes["run"].nunique() > 1 else ""
    agent = f" of {labels['agent']}" if episodes["agent"].nunique() > 1 else ""
    return f" in episode {labels['episode']}{agent}{run}" if len(episodes) > 1 else ""


def build_log(table: LogTable) -> Log:
    """Group the rows of `table`.

    Raises:
        InputError: A label is missing, an episode does not have exactly one robot with two rows or
            more, or a body has two rows at one time.
    """
    is_robot = _parse_bodies(table)
    episode, episodes = _number_episodes(table)
    id_codes, id_labels = _parse_labels(table, "id", is_optional=is_robot)
    times = _unwrap_clock(table.numbers["time"], episode, table.clock_period)
    numbers = table.numbers | {"time": times}
    track_key = (2 * episode + ~is_robot) * len(id_labels) + id_codes
    order = np.lexsort((numbers["time"], track_key))
    ids = id_labels if id_labels.dtype.kind == "i" else np.arange(1, len(id_labels) + 1)

    def select_samples(rows: np.ndarray) -> Samples:
        def get_points(x: str, y: str) -> np.ndarray:
            return numbers[x][rows] + 1j * numbers[y][rows]

        return Samples(
            row=rows,
            episode=episode[rows],
            track=track_key[rows],
            id=ids[id_codes[rows]],
            time=numbers["time"][rows],
            position=get_points("x", "y"),
            velocity=get_points("vx", "vy"),
            fitted_velocity=np.full(len(rows), np.nan, complex),
            radius=numbers["radius"][rows],
            heading=numbers["heading"][rows],
            goal=get_points("goal_x", "goal_y"),
        )

    robot, pedestrians = (select_samples(order[mask[order]]) for mask in (is_robot, ~is_robot))
    _check_robots(table, episodes, robot)
    # Rounding makes times equal that differ only by floating-point error.
    start_times = robot.time[robot.is_first]
    robot, pedestrians = (
        replace(samples, time=np.round(samples.time - start_times[samples.episode], 9))
        for samples in (robot, pedestrians)
    )
    for samples in robot, pedestrians:
        if (is_repeat := samples.interval == 0).any():
            index = is_repeat.argmax()
            first, second = sorted(samples.row[index - 1 : index + 1])
            body = "the robot" if samples is robot else f"pedestrian {id_labels[id_codes[first]]}"
            hint = "" if "episode" in table.labels else ", or add an episode column"
            raise table.make_error(
                second,
                f"{body} has two rows for one time, {numbers['time'][first]:g} s"
                f"{_describe_episode(episodes, episode[first])}. This one duplicates "
                f"{table.row_noun} {table.row_numbers[first]}. Remove one{hint}.",
            )
    return Log(table.source, episodes, robot, pedestrians)


def _unwrap_clock(times: np.ndarray, episodes: np.ndarray, period: float) -> np.ndarray:
    """Return `times` with `period` added after the clock wraps in an episode, as at midnight."""
    if np.isinf(period):
        return times
    times, groups = times.copy(), pd.Series(times).groupby(episodes)
    wrap_seconds = period - (groups.max() - groups.min())
    for episode in wrap_seconds.index[wrap_seconds.between(0, _MAX_WRAP_SECONDS, "right")]:
        rows = groups.indices[episode]
        gaps = np.diff(ordered := np.sort(times[rows]))
        if gaps.max() > _MAX_WRAP_SECONDS:
            times[rows] += period * (times[rows] <= ordered[gaps.argmax()])
    return times


def _factorize_text(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return a code for each of `cells`, and each code's trimmed text, in order of appearance."""
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    return codes, pd.Series(values).astype("str").fillna("").str.strip()


def _parse_bodies(table: LogTable) -> np.ndarray:
    """Return whether each row of `table` is the robot's."""
    codes, names = _factorize_text(table.labels["body"])
    is_robot = names.str.lower().isin(_ROBOT_NAMES).to_numpy()
    if not is_robot.any():
        raise InputError(
            f"{table.source}: has no robot: the body column holds only "
            f"{', '.join(map(repr, names[:5])):.100}. Give rows whose body is robot."
        )
    is_known = is_robot | names.str.lower().isin(_PEDESTRIAN_NAMES).to_numpy()
    if not is_known.all():
        index = is_known[codes].argmin()
        problem = f"body is {names[codes[index]]!r:.40}. Give robot or pedestrian."
        raise table.make_error(index, problem)
    return is_robot[codes]


def _parse_labels(
    table: LogTable, name: str, is_optional: np.ndarray | bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index among the distinct labels of column `name`, and those labels.

    Agents keep their order. Other labels are sorted, as integers if all are: 1 and 1.0 are equal.
    """
    if name not in table.labels:
        default = Path(table.source).stem if name == "agent" else 0
        return np.zeros(len(table.row_numbers), np.int64), np.array([default])
    codes, texts = _factorize_text(table.labels[name])
    is_missing = (texts == "" if name == "agent" else texts.str.fullmatch(MISSING_CELL)).to_numpy()
    if (is_invalid := is_missing[codes] & ~np.asarray(is_optional)).any():
        index = is_invalid.argmax()
        raise table.make_error(
            index, f"{name} is {texts[codes[index]]!r}. Give a number or a name."
        )
    texts = texts.mask(is_missing, "0")
    if name != "agent" and texts.str.fullmatch(r"[-+]?\d{1,18}(?:[.,]0{1,2})?").all():
        texts = texts.str.replace(r"[.,]0+|\+", "", regex=True).astype(np.int64)
    label_codes, labels = pd.factorize(texts, sort=name != "agent")
    return label_codes[codes], labels.to_numpy()


def _number_episodes(table: LogTable) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the episode index of each row of `table`, and `Log.episodes`."""
    columns = {name: _parse_labels(table, name) for name in ("agent", "run", "episode")}
    (agent_codes, agents), (run_codes, runs), (episode_codes, labels) = columns.values()
    if len(agents) > MAX_AGENTS:
        raise InputError(
            f"{table.source}: has {len(agents):,} agents, past the limit of {MAX_AGENTS}. The "
            "agent column names the robot's policy. If it identifies bodies, rename it."
        )
    run_indices, _ = pd.factorize(agent_codes * len(runs) + run_codes, sort=True)
    indices, keys = pd.factorize(run_indices * len(labels) + episode_codes, sort=True)
    rows = np.empty(len(keys), np.int64)
    rows[indices] = np.arange(len(indices))
    episodes = {name: values[codes[rows]] for name, (codes, values) in columns.items()}
    return indices, pd.DataFrame(episodes | {"run_index": run_indices[rows]})


def _check_robots(table: LogTable, episodes: pd.DataFrame, robot: Samples) -> None:
    robot_counts = np.bincount(robot.episode[robot.is_first], minlength=len(episodes))
    row_counts = np.bincount(robot.episode, minlength=len(episodes))
    if not (is_invalid := (robot_counts != 1) | (row_counts < 2)).any():
        return
    index = is_invalid.argmax()
    count, location = robot_counts[index], _describe_episode(episodes, index)
    if count == 0:
        problem = f"has no robot{location}. Give rows whose body is robot, or remove the episode."
    elif count > 1:
        problem = (
            f"has {count} robots{location}: its robot rows have different ids. Keep one robot, "
            "or give each its own episode."
        )
    else:
        problem = f"has only one row for the robot{location}. Give its position at two times."
    raise InputError(f"{table.source}: {problem}")
