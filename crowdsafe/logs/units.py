"""Detect mixed or unstated units, from values that no robot or pedestrian could have."""

import math

import numpy as np
import pandas as pd

from crowdsafe.errors import InputError
from crowdsafe.logs.log import Log, Samples
from crowdsafe.logs.table import LogTable

MAX_SUSTAINED_SPEED = 15.0  # m/s, in over half of a track's windows
_SPEED_WINDOW_SECONDS = 0.5  # Position noise dominates the speed over a shorter interval.
_MAX_JUMP_DISTANCE, _MAX_JUMP_SPEED = 50.0, 200.0  # m and m/s; a tracker's glitch is below one
_MIN_RADIUS, _MAX_RADIUS = 0.0099, 10.0
# The distances from the robot's path in m: to the nearest pedestrian of the log, and to the goal or
# the nearest pedestrian of any one episode.
_MAX_PEDESTRIAN_DISTANCE, _MAX_EPISODE_DISTANCE = 100.0, 1000.0
_MAX_CLOCK_OFFSET = 600.0  # s between an episode and the nearest of its pedestrians' tracks
_MIN_INTERVAL = 1e-4  # s; a spreadsheet's times, which count days, grow by less
_MIN_EXTENT = 0.02  # m; a site in degrees of latitude and longitude is smaller
_MAX_TIME_RATIO = 100
_MIN_TRAVEL = 0.5  # m from a track's first position
_MIN_MOVING_SPEED, _WINDOW_SECONDS = 0.1, 2.0  # m/s and s
_LENGTH_FIX = "Give every length in metres, or put the unit in the labels, as in x_mm and y_mm."
_TIME_FIX = "Give every time in seconds on one clock, or put the unit in the label, as in time_ms."


def check_units(log: Log, table: LogTable, max_speed: float) -> None:
    """Raise `InputError` if the values of `log` imply mixed units, or units other than stated.

    Args:
        log: The episodes.
        table: The table from which `log` was built.
        max_speed: The highest speed in m/s that the scenario gives to any body.
    """
    _check_clocks(log, table)
    for body, samples in ("the robot", log.robot), ("a pedestrian", log.pedestrians):
        if len(samples.time):
            _check_speeds(samples, body, table, max(MAX_SUSTAINED_SPEED, 1.5 * max_speed))
            _check_velocities(samples, body, table)
            is_invalid = (samples.radius < _MIN_RADIUS) | (samples.radius > _MAX_RADIUS)
            if is_invalid.any():
                index = is_invalid.argmax()
                raise table.make_error(
                    samples.row[index],
                    f"radius is {samples.radius[index]:g} m, outside 0.01 to {_MAX_RADIUS:g} m. "
                    f"The log may have mixed units. {_LENGTH_FIX}",
                )
    _check_distances(log)
    _check_headings(log)


def _check_clocks(log: Log, table: LogTable) -> None:
    robot, pedestrians = log.robot, log.pedestrians
    robot_interval, durations = np.nanmedian(robot.interval), robot.time[log.last_rows]
    if not pedestrians.is_first.all():
        interval = np.nanmedian(pedestrians.interval)
        ratios = np.array([interval / robot_interval, np.ptp(pedestrians.time) / durations.max()])
        if (ratios > _MAX_TIME_RATIO).all() or (ratios < 1 / _MAX_TIME_RATIO).all():
            raise InputError(
                f"{log.source}: has mixed units of time: it grows by {robot_interval:g} a sample "
                f"for the robot, and by {interval:g} for pedestrians. {_TIME_FIX}"
            )
    if len(pedestrians.time):
        starts = pedestrians[pedestrians.is_first]
        end_times = pedestrians.time[np.roll(pedestrians.is_first, -1)]
        offsets = np.maximum(starts.time - durations[starts.episode], -end_times)
        if outlier := _find_distant_episode(log, offsets, starts.episode, 0, _MAX_CLOCK_OFFSET):
            raise InputError(
                f"{log.source}: no pedestrian's times overlap the robot's{outlier[0]}, so the log "
                f"has mixed units of time or two clocks. {_TIME_FIX}"
            )
    # One body whose times are in milliseconds outlasts the robot, and hardly moves.
    for samples in robot, pedestrians:
        speed = np.abs(samples.mean_velocity)
        is_long = samples.interval > max(_MAX_TIME_RATIO * robot_interval, 10)
        is_suspect = is_long & np.roll(is_long, 1) & (speed > 0) & (speed < 0.005)
        if samples is pedestrians:
            is_suspect &= samples.time > 10 * durations[samples.episode]
        if is_suspect.any():
            index = is_suspect.argmax()
            raise table.make_error(
                samples.row[index],
                f"has mixed units of time: it grows by {samples.interval[index]:g} a sample here, "
                f"and by {robot_interval:g} elsewhere. {_TIME_FIX}",
            )
    if not table.has_time_unit and not _is_in_seconds(log, robot_interval):
        raise InputError(
            f"{log.source}: the unit of time is unclear: it grows by {robot_interval:g} a sample. "
            "Give seconds or timestamps, or label the column time_s or time_ms."
        )


def _is_in_seconds(log: Log, robot_interval: float) -> bool:
    """Return whether the robot's median interval and the bodies' speeds are plausible in SI."""
    if not _MIN_INTERVAL <= robot_interval <= 100:
        return False
    if robot_interval < 0.9:  # In milliseconds, the rate would be over 1 kHz.
        return True
    speeds = []  # of the bodies that travel further than noise would move them
    for samples in log.robot, log.pedestrians:
        track_indices = np.cumsum(samples.is_first) - 1
        offsets = samples.position - samples.position[samples.is_first][track_indices]
        speeds.append(np.abs(samples.mean_velocity[np.abs(offsets) > _MIN_TRAVEL]))
    speed = np.concatenate(speeds)
    return not speed.any() or bool(np.quantile(speed[speed > 0], 0.9) >= 0.02)


def _find_distant_episode(
    log: Log, separations: np.ndarray, episodes: np.ndarray, log_limit: float, episode_limit: float
) -> tuple[str, float] | None:
    """Find where no pedestrian is near the robot, in space or in time.

    Args:
        log: The episodes.
        separations: Pedestrians' distances or time offsets from the robot, shape (n,).
        episodes: The sorted episode index of each, shape (n,).
        log_limit: The limit on the minimum of `separations`.
        episode_limit: The limit on the minimum of each episode.

    Returns:
        The location for a message and the minimum that is past its limit, or None.
    """
    if separations.min() > log_limit:
        return "", separations.min()
    starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    minima = np.minimum.reduceat(separations, starts)
    if minima.max() > episode_limit:
        return log.describe_episode(episodes[starts[minima.argmax()]]), minima.max()
    return None


def _check_speeds(samples: Samples, body: str, table: LogTable, max_speed: float) -> None:
    distance = np.abs(samples.displacement)
    speed = distance / samples.interval
    is_invalid = (distance > _MAX_JUMP_DISTANCE) & (speed > _MAX_JUMP_SPEED)
    if not is_invalid.any() and (speed > max_speed).any():
        starts_window = np.diff(samples.time // _SPEED_WINDOW_SECONDS, prepend=np.nan) != 0
        samples = samples[starts_window | samples.is_first | np.roll(samples.is_first, -1)]
        distance = np.abs(samples.displacement)
        is_fast = (speed := distance / samples.interval) > max_speed
        tracks = pd.Series(np.where(speed > 0, is_fast, np.nan)).groupby(samples.track)
        is_far = pd.Series(distance * is_fast).groupby(samples.track).transform("sum") > max_speed
        is_invalid = is_fast & ((tracks.transform("mean") > 0.5) & is_far).to_numpy()
    if is_invalid.any():
        index = is_invalid.argmax()
        step = samples.displacement[index]
        raise table.make_error(
            samples.row[index],
            f"{body} moves at {speed[index]:,.4g} m/s: by {step.real:.4g} in x and {step.imag:.4g} "
            f"in y in {samples.interval[index]:.4g} s. The log has mixed units, or is not in "
            f"metres and seconds. {_LENGTH_FIX}",
        )


def _check_velocities(samples: Samples, body: str, table: LogTable) -> None:
    """Regress displacements on integrated velocities, over windows that average out their noise."""
    rows = np.flatnonzero(samples.is_continued & ~np.isnan(samples.velocity))
    if not len(rows):
        return
    interval, keys = samples.interval[rows], (samples.track, samples.time // _WINDOW_SECONDS)
    windows = np.flatnonzero(np.any([np.diff(key[rows], prepend=np.nan) != 0 for key in keys], 0))
    for axis, get_component in ("x", np.real), ("y", np.imag):
        displacement = np.add.reduceat(get_component(samples.displacement)[rows], windows)
        after, before = (
            np.add.reduceat(
                np.nan_to_num(get_component(samples.velocity)[rows - lag]) * interval, windows
            )
            for lag in (0, 1)
        )
        if np.abs([displacement, after]).sum(1).max() < _MIN_MOVING_SPEED * interval.sum():
            continue
        # A row's velocity may be that before its time, at it or after it.
        candidates = after, (after + before) / 2, before
        slopes = [stated @ displacement / max(stated @ stated, 1e-300) for stated in candidates]
        if not any(0.5 < slope < 2 for slope in slopes):
            raise InputError(
                f"{table.source}: v{axis} contradicts {axis} and time for {body}: {axis} changes "
                f"at {slopes[0]:.3g} times v{axis}. The log has mixed units or frames. Give m/s "
                "along the x and y axes, or remove vx and vy."
            )


def _check_distances(log: Log) -> None:
    robot, pedestrians = log.robot, log.pedestrians
    axes = np.array([robot.position.real, robot.position.imag])
    low, high = (limit.reduceat(axes, log.first_rows, 1) for limit in (np.minimum, np.maximum))

    def measure_distance(points: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """Return the distance from `points` to the bounding box of the robot's path."""
        axes = np.array([points.real, points.imag])
        return np.hypot(*(axes - axes.clip(low[:, episodes], high[:, episodes])))

    if len(pedestrians.time):
        distances = measure_distance(pedestrians.position, pedestrians.episode)
        limits = _MAX_PEDESTRIAN_DISTANCE, _MAX_EPISODE_DISTANCE
        if outlier := _find_distant_episode(log, distances, pedestrians.episode, *limits):
            location, distance = outlier
            raise InputError(
                f"{log.source}: every pedestrian is at least {distance:,.0f} m from the robot"
                f"{location}, so the log has mixed units or coordinate frames. {_LENGTH_FIX}"
            )
        if 0 < (extent := distances.max() + (high - low).max()) < _MIN_EXTENT:
            raise InputError(
                f"{log.source}: all positions are within {extent:.2g} of each other, so their unit "
                "is not the metre. Project latitude and longitude to UTM."
            )
    distances = measure_distance(log.goals, np.arange(len(log.goals)))
    if (is_far := distances > _MAX_EPISODE_DISTANCE).any():
        index = is_far.argmax()
        raise InputError(
            f"{log.source}: goal_x and goal_y are {distances[index]:,.0f} m from the robot"
            f"{log.describe_episode(index)}, so the log has mixed units or coordinate frames. "
            f"{_LENGTH_FIX}"
        )


def _check_headings(log: Log) -> None:
    heading, displacement = log.robot.heading, log.robot.displacement
    if (np.abs(heading) > 1.01 * math.tau).any():  # Unwrapped radians also exceed it.
        as_radians, as_degrees = (
            np.nansum((displacement * np.exp(-1j * angle)).real)
            for angle in (heading, np.radians(heading))
        )
        if as_degrees > max(as_radians, 0):
            raise InputError(
                f"{log.source}: heading reaches {np.nanmax(np.abs(heading)):g}, so its unit seems "
                "to be degrees. Label the column heading_deg, or give radians."
            )
