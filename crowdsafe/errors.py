"""`InputError`, the only exception that is shown to users, and helpers for its messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral

# C0 and C1 controls, line separators, bidirectional overrides, and code points that XML forbids.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str, keep: str = "") -> str:
    """Return `text` with each control character that is not in `keep` as its Python escape."""
    return _CONTROL_CHARACTER.sub(
        lambda match: match[0] if match[0] in keep else match[0].encode("unicode_escape").decode(),
        text,
    )


class InputError(ValueError):
    """Invalid user input. The message names the parameter, its value and the fix."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name` in `choices`, or lists them."""
    choices = list(choices)
    if nearest := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices)}."


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` as an `int` if it is an integer from `minimum` to `maximum`, inclusive.

    Raises:
        InputError: It is not. The message calls the option `name`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} is {value!r}; give an integer.")
    if not minimum <= int(value) <= maximum:
        raise InputError(f"{name} is {value}; give a number from {minimum:,} to {maximum:,}.")
    return int(value)


_EXTRA_MODULES = {
    "train": ("torch", "tensorboard"),
    "mujoco": ("mujoco", "imageio"),
    "onnx": ("onnxruntime", "onnxscript"),
    "cluster": ("distributed",),
    "sb3": ("stable_baselines3",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise `InputError` unless the optional dependencies `extra`, for `purpose`, are installed."""
    if not all(find_spec(module) for module in _EXTRA_MODULES[extra]):
        version_note = ", on Python 3.14" if extra == "onnx" else ""
        raise InputError(
            f"{purpose} needs the {extra} extra. "
            f'In the crowdsafe directory{version_note}, run: pip install ".[{extra}]"'
        )
