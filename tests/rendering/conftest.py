import numpy as np
import pytest

HEADER_HEIGHT = 48


@pytest.fixture(scope="session")
def locate_robot():
    """Return a function that finds the top of the robot's disc, as pixel x and y in the view."""

    def locate(image, color=(0, 114, 178)):
        has_color = np.abs(image[HEADER_HEIGHT:].astype(int) - color).sum(-1) < 90
        # Erode by 6 pixels, which removes the trail.
        rows, columns = (has_color & np.roll(has_color, 6, 0) & np.roll(has_color, 6, 1)).nonzero()
        first_row = rows.min() - 8
        top = first_row + has_color[first_row : rows.max() + 1].nonzero()[0].min()
        return (columns.min() - 5 + columns.max()) / 2, top + 0.5

    return locate
