import numpy as np
import pandas as pd
import pytest


def build_track(body, track_id, times, start, velocity, **columns):
    """Return the rows of a body that is at `start` at time 0 and has a constant `velocity`."""
    times = np.asarray(times, float)
    x, y = (start[axis] + velocity[axis] * times for axis in range(2))
    return pd.DataFrame({"time": times, "body": body, "id": track_id, "x": x, "y": y, **columns})


@pytest.fixture
def make_track():
    return build_track


@pytest.fixture
def passing_log():
    """The robot drives along y = 0 at 1 m/s, and passes a walker on y = 1 at 4 s."""
    robot = build_track("robot", 0, [0, 0.5, 1.75, 2.5, 3.5, 4.75, 6, 7.25, 8], (0, 0), (1, 0))
    walker = build_track("pedestrian", 7, [0.25, 1.5, 3, 4.5, 6.25, 7.5], (8, 1), (-1, 0))
    return pd.concat([robot, walker], ignore_index=True)
