"""Validation of actions before they reach a kernel."""

import numpy as np

from crowdsafe.errors import InputError


class ActionError(InputError):
    """An invalid action. `row` is the first world with one, or None if the batch is invalid."""

    def __init__(self, problem: str, row: int | None = None) -> None:
        super().__init__(problem)
        self.row = row


def validate_actions(
    raw_actions: object, shape: tuple[int, ...], active_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return `raw_actions` as a new, finite float32 array of `shape`, or raise `ActionError`.

    Rows where the boolean `active_mask` is false may be non-finite; they are then set to zero.
    """
    try:
        actions = np.asarray(raw_actions).astype(np.float32, order="C", casting="same_kind")
    except TypeError, ValueError, RuntimeError:
        raise ActionError(f"the action is {raw_actions!r:.60}, not an array of numbers.") from None
    if actions.shape != shape:
        raise ActionError(f"the action has shape {actions.shape}; it should be {shape}.")
    if np.count_nonzero(np.isfinite(actions)) < actions.size:
        rows = actions.reshape(-1, shape[-1])
        if active_mask is not None:
            rows[~active_mask] = 0
        for row in np.flatnonzero(~np.isfinite(rows).all(axis=1)):
            raise ActionError(f"the action is {rows[row].tolist()}; it should be finite.", int(row))
    return actions
