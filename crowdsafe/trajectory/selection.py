"""Which episodes `--trajectories` writes."""

import sys
from dataclasses import dataclass
from typing import Self

import numpy as np

from crowdsafe.errors import InputError, validate_integer
from crowdsafe.scenario.schema.scenario import MAX_EPISODES
from crowdsafe.sim.types import SUCCESS


@dataclass(frozen=True)
class TrajectorySelection:
    """The episodes with an index below `stop` and, if `only_failures`, that are not a success."""

    stop: int = sys.maxsize
    only_failures: bool = False

    @classmethod
    def parse(cls, value: object) -> Self:
        """Return the selection for "all", "failures" or an episode count, or raise `InputError`."""
        match value.strip().lower() if isinstance(value, str) else value:
            case "all":
                return cls()
            case "failures":
                return cls(only_failures=True)
            case str(digits) if digits.isdecimal() and len(digits) < 20:
                value = int(digits)
            case str() | bool():
                raise InputError(
                    f"--trajectories is {value!r}; give all, failures, or a number N for the first "
                    "N episodes."
                )
        return cls(validate_integer("--trajectories", value, 1, MAX_EPISODES))

    def list_episodes(self, start: int, outcomes: np.ndarray) -> np.ndarray:
        """Return the selected indices among the episodes from `start`, given their `outcomes`."""
        episodes = np.arange(start, start + len(outcomes))
        return episodes[(episodes < self.stop) & ((outcomes != SUCCESS) | (not self.only_failures))]
