"""Estimate the velocity of a body whose finite differences are dominated by position noise."""

from dataclasses import replace

import numpy as np

from crowdsafe.logs.log import Log, Samples

SMOOTHING_SECONDS = 0.25  # the standard deviation of the Gaussian window
_MAX_INTERVAL, _MIN_ROWS = 0.15, 20  # the mean seconds between rows, and rows, of a noisy track
_MIN_VELOCITY_CHANGE = 0.01  # m/s between two rows
_MIN_REVERSAL_FRACTION = 0.6  # of the rows; white noise gives 0.73 in one axis, and more in two


def fit_noisy_velocities(log: Log) -> Log:
    """Return `log` with `fitted_velocity` in noisy tracks, where it also fills in `velocity`."""
    return replace(log, robot=_fit_tracks(log.robot), pedestrians=_fit_tracks(log.pedestrians))


def _fit_tracks(samples: Samples) -> Samples:
    """Fit each unbroken part of a track whose acceleration reverses at most of its rows."""
    if not len(starts := np.flatnonzero(~samples.is_continued)):
        return samples
    stops = np.append(starts[1:], len(samples.time))
    change = np.diff(samples.mean_velocity, prepend=np.nan)
    is_reversal = (change * np.roll(change, 1).conj()).real < 0
    is_reversal &= np.abs(change) > _MIN_VELOCITY_CHANGE
    # A velocity column that has the same changes, as a simulator's does, shows that they are real.
    is_reversal &= ~(np.abs(samples.velocity - samples.mean_velocity) < np.abs(change) / 4)
    counts = stops - starts
    is_noisy = np.add.reduceat(is_reversal, starts) > _MIN_REVERSAL_FRACTION * counts
    is_noisy &= counts >= _MIN_ROWS
    is_noisy &= samples.time[stops - 1] - samples.time[starts] < _MAX_INTERVAL * (counts - 1)
    if not is_noisy.any():
        return samples
    fitted = samples.fitted_velocity.copy()
    for rows in map(slice, starts[is_noisy], stops[is_noisy], strict=True):
        fitted[rows] = _fit_slopes(samples.time[rows], samples.position[rows])
    velocity = np.where(np.isnan(samples.velocity), fitted, samples.velocity)
    return replace(samples, velocity=velocity, fitted_velocity=fitted)


def _fit_slopes(times: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the slope of a locally weighted linear regression at each row, shape (rows,)."""
    from scipy.ndimage import gaussian_filter1d

    times, positions = times - times[0], positions - positions[0]
    sigma = min(SMOOTHING_SECONDS / times[-1], 1) * (len(times) - 1)
    moments = np.array([np.ones(len(times)), times, times**2, positions, times * positions])
    moments = gaussian_filter1d(moments, sigma, mode="constant", truncate=5)
    _, time, squared_time, position, product = moments / moments[0]
    return (product - time * position) / (squared_time - time**2)
