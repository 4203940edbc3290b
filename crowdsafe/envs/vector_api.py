"""Types of Gymnasium's `VectorEnv` interface, and validation of the arguments of its `reset`."""

from collections.abc import Mapping, Sequence

import numpy as np

from crowdsafe.errors import InputError, validate_integer

MAX_RESET_SEED = 2**128

type ResetSeed = int | Sequence[int | None] | np.ndarray | None
type ResetOptions = Mapping[str, object] | None
type Info = dict[str, object]
# The observations; the rewards, terminated and truncated flags, each (num_envs,); and the info.
type StepResult[T] = tuple[T, np.ndarray, np.ndarray, np.ndarray, Info]


def parse_seed(seed: ResetSeed, num_envs: int) -> int | list[int | None] | None:
    """Validate `seed`, and return it as None, an int, or a list of `num_envs` ints and Nones."""
    if not isinstance(seed, list | tuple | range) and not getattr(seed, "ndim", 0):
        return validate_seed("seed", seed)
    seeds = np.asarray(seed, object)
    if len(seeds) != num_envs:
        raise InputError(
            f"reset: seed has length {len(seeds)}, but num_envs is {num_envs}. "
            "Give one integer, or an integer or None for each world."
        )
    return [validate_seed(f"seed[{index}]", value) for index, value in enumerate(seeds)]


def expand_seed(seed: ResetSeed, num_envs: int) -> Sequence[int | None]:
    """Return `num_envs` seeds. An integer `seed` s gives s, s + 1, …; None keeps a generator."""
    parsed = parse_seed(seed, num_envs)
    if isinstance(parsed, int):
        return range(parsed, parsed + num_envs)
    return parsed or [None] * num_envs


def split_reset_mask(options: ResetOptions, num_envs: int) -> tuple[np.ndarray, dict[str, object]]:
    """Return the reset mask, shape (`num_envs`,), and a copy of the remaining `options`."""
    remaining_options = dict(options or {})
    if "reset_mask" not in remaining_options:
        return np.ones(num_envs, bool), remaining_options
    mask = np.asarray(remaining_options.pop("reset_mask"))
    if mask.shape != (num_envs,) or not np.array_equal(mask, mask.astype(bool)):
        raise InputError(
            f"reset: reset_mask has shape {mask.shape} and dtype {mask.dtype}. "
            f"Give a boolean for each world, shape ({num_envs},)."
        )
    return mask.astype(bool), remaining_options


def validate_seed(name: str, value: object) -> int | None:
    """Return `value` if it is None or a valid seed. `name` identifies it in the error."""
    return None if value is None else validate_integer(name, value, 0, MAX_RESET_SEED)
