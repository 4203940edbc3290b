"""Convert a recording's frame or time column to seconds, and check it against `crowd.fps`."""

import math

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.scenario.formats.tracks import TrackFile

_RATE_TOLERANCE = 0.002  # relative; 29.97 and 30 agree
_TICKS_PER_SECOND = 1.0, 1e3, 1e6, 1e9
_MIN_EPOCH_SECONDS = 1e8  # Unix time in 1973; larger values are epoch timestamps
_MIN_SAMPLE_INTERVAL, _MAX_SAMPLE_INTERVAL = 1e-4, 5.0  # seconds, if the time has no unit
_MIN_WALKING_SPEED = 0.7  # m/s, which the fastest tenth of a walking crowd exceeds


def compute_sample_times(track_file: TrackFile, fps: float | None) -> np.ndarray:
    """Return each sample's seconds after the earliest, of shape (rows,). `fps` is `crowd.fps`."""
    samples = track_file.samples
    if "frame" in samples and (fps or track_file.frame_rates or "time" not in samples):
        ticks, rate = samples["frame"].to_numpy(), _resolve_frame_rate(track_file, fps)
        if "time" in samples:
            _check_time_column(track_file, rate)
        return (ticks - ticks.min()) / rate
    ticks = samples["time"].to_numpy()
    # Rounding removes the float64 error of epoch times, which is up to 0.25 µs.
    return np.round((ticks - ticks.min()) / _resolve_tick_rate(track_file, fps), 6)


def _measure_sampling(track_file: TrackFile, time_column: str) -> tuple[float, float]:
    """Return the median sample interval and 90th percentile speed, in `time_column`'s unit."""
    differences = track_file.samples.diff()
    differences = differences[(differences["id"] == 0) & (differences[time_column] > 0)]
    speeds = np.hypot(differences["x"], differences["y"]) / differences[time_column]
    return float(differences[time_column].median()), float(speeds.quantile(0.9))


def _resolve_frame_rate(track_file: TrackFile, fps: float | None) -> float:
    """Return the frames per second from `fps` and the file's stated rates, which must agree."""
    path, stated_rates = track_file.path, track_file.frame_rates
    if not stated_rates:
        if fps:
            return fps
        raise InputError(
            f"{path}: crowd.fps: is missing. Give the frame rate: how much the frame number grows "
            "in a second. It is 15 for ETH, and 25 for Hotel, Zara and Students."
        )
    stated = " and ".join(f"{rate:g}" for rate in stated_rates[:5])
    interval, speed = _measure_sampling(track_file, "frame")
    # A subsampled file may state its rate of samples, which is `interval` times too low.
    may_count_samples = interval > 1 and 0 < speed * stated_rates[0] < _MIN_WALKING_SPEED
    if fps:
        candidates = stated_rates + (stated_rates[0] * interval,) * may_count_samples
        if any(math.isclose(fps, rate, rel_tol=_RATE_TOLERANCE) for rate in candidates):
            return fps
        raise InputError(
            f"{path}: states a frame rate of {stated}, but crowd.fps = {fps:g}. "
            "Remove the key, or correct the file."
        )
    if len(stated_rates) > 1 or may_count_samples:
        raise InputError(
            f"{path}: states a frame rate of {stated}, and its samples are {interval:g} frames "
            "apart. Set crowd.fps to how much the frame number grows in a second."
        )
    return stated_rates[0]


def _check_time_column(track_file: TrackFile, frame_rate: float) -> None:
    """Refuse `frame_rate` if the time column is proportional to the frames at another rate."""
    frames, times = (track_file.samples[name].to_numpy() for name in ("frame", "time"))
    if not np.ptp(times) or np.corrcoef(frames, times)[0, 1] < 0.9999:
        return
    frames_per_tick, scale = np.ptp(frames) / np.ptp(times), track_file.time_scale
    rates = [frames_per_tick * rate for rate in ([1 / scale] if scale else _TICKS_PER_SECOND)]
    is_frame_counter = not scale and not (times % 1).any() and frames_per_tick >= 1
    if not is_frame_counter and not np.isclose(rates, frame_rate, rtol=0.02).any():
        implied_rate = min(rates, key=lambda rate: abs(math.log(rate / frame_rate)))
        raise InputError(
            f"{track_file.path}: its time column gives {implied_rate:.4g} frames a second, not "
            f"{frame_rate:g}. Correct crowd.fps or the frame rate that the file states."
        )


def _resolve_tick_rate(track_file: TrackFile, fps: float | None) -> float:
    """Return how much the time column grows in a second."""
    path, ticks = track_file.path, track_file.samples["time"].to_numpy()
    if track_file.time_scale:
        rate = 1 / track_file.time_scale
    else:
        interval, speed = _measure_sampling(track_file, "time")
        epoch_rates = [r for r in _TICKS_PER_SECOND if ticks.min() >= r * _MIN_EPOCH_SECONDS]
        rate = max(epoch_rates, default=1.0)
        # Small integers may be seconds, milliseconds or frames.
        may_be_frames = not epoch_rates and not (ticks % 1).any()
        is_unambiguous = _MIN_SAMPLE_INTERVAL <= interval / rate <= _MAX_SAMPLE_INTERVAL and not (
            may_be_frames and 0 < speed < _MIN_WALKING_SPEED
        )
        if not is_unambiguous:
            if fps and (fps in _TICKS_PER_SECOND or speed * fps >= _MIN_WALKING_SPEED):
                return fps
            raise InputError(
                f"{path}: the unit of its time column, which grows by {interval:g} a sample, is "
                "unclear. Label the column time_s, time_ms or frame, or set crowd.fps to how "
                "much it grows in a second: 1000 for milliseconds."
            )
    if fps and not math.isclose(fps, rate):
        raise InputError(
            f"{path}: has a time column that grows by {rate:g} a second, so crowd.fps = {fps:g} "
            "has no effect. Remove the key."
        )
    return rate
