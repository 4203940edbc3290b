"""An agent as text, with keyword arguments: `mpc(margin=0.3)` or `mine.py:Policy(gain=2)`."""

import ast
import glob
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from crowdsafe.files import resolve_user_path
from crowdsafe.plugins.monitoring import UserCodeError

SB3_PREFIX = "sb3:"
# A name, then an argument list that may have a syntax error or lack its closing parenthesis.
_MALFORMED_CALL = re.compile(r"(.*?:[\w.]+|[\w-]+) *(\(.*\)|\([^)/:]*)", re.DOTALL)


@dataclass(frozen=True)
class AgentReference:
    """An agent's text, split into what to load and its arguments. `str` joins them again.

    Attributes:
        target: A built-in name, a path or `file.py:name`.
        argument_text: The argument list with its parentheses, or "" if there is none.
    """

    target: str
    argument_text: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Split `text`. An existing path is never split. `parse_arguments` checks the arguments."""
        if "(" not in text or _is_existing_path(text):
            return cls(text)
        for match in re.finditer(r"(?<=\S) *\(", text):
            if _parse_call(argument_text := text[match.start() :].strip()):
                return cls(text[: match.start()], argument_text)
        malformed = _MALFORMED_CALL.fullmatch(text)
        return cls(*malformed.groups()) if malformed else cls(text)

    def __str__(self) -> str:
        return self.target + self.argument_text

    @property
    def argument_names(self) -> list[str]:
        """The names of the keyword arguments, unchecked."""
        call = _parse_call(self.argument_text)
        return [keyword.arg for keyword in call.keywords if keyword.arg] if call else []

    def parse_arguments(self, valid_names: Collection[str] | None = None) -> dict[str, object]:
        """Return the value of each argument by name, without evaluating any code.

        Args:
            valid_names: The agent's parameters, or None if it accepts any name.

        Raises:
            UserCodeError: An argument is positional, repeated, unknown or not a literal.
        """
        if (call := _parse_call(self.argument_text or "()")) is None:
            raise self.make_error("its arguments are not valid. Write (NAME=VALUE).", valid_names)
        if call.args:
            raise self.make_error("an argument is positional. Write NAME=VALUE.", valid_names)
        arguments: dict[str, object] = {}
        for keyword in call.keywords:
            name = keyword.arg
            if name is None or (valid_names is not None and name not in valid_names):
                raise self.make_error(f"unknown argument {name or '**'}.", valid_names)
            if name in arguments:
                raise self.make_error(f"{name} is given twice. Keep one.", valid_names)
            try:
                arguments[name] = ast.literal_eval(keyword.value)
            except ValueError, TypeError, OverflowError:
                fix = "Give a number, a quoted string, True, False, None, or a list of those."
                raise self.make_error(f"{name} is not a literal. {fix}", valid_names) from None
        return arguments

    def with_arguments(self, arguments: Mapping[str, object]) -> Self:
        """Return a copy in which `arguments`, literals or NumPy values, are added or replaced."""
        items = []
        for name, value in {**self.parse_arguments(), **arguments}.items():
            literal = value.tolist() if hasattr(value, "tolist") else value
            items.append(f"{name}={literal!r}")
        return replace(self, argument_text=f"({', '.join(items)})" if items else "")

    def make_error(self, problem: str, valid_names: Collection[str] | None) -> UserCodeError:
        """Return an error that states `problem` and lists `valid_names`, unless that is None."""
        if valid_names is None:
            return UserCodeError(f"{self}: {problem}")
        if not valid_names:
            return UserCodeError(f"{self}: {self.target} takes no arguments. Remove them.")
        return UserCodeError(f"{self}: {problem} Its parameters are: {', '.join(valid_names)}.")


def _is_existing_path(text: str) -> bool:
    path = resolve_user_path(
        text[len(SB3_PREFIX) :] if text.lower().startswith(SB3_PREFIX) else text
    )
    return path.exists() or ("*" in text and bool(glob.glob(str(path))))  # noqa: PTH207


def _parse_call(argument_text: str) -> ast.Call | None:
    """Return the syntax tree of `argument_text` if it is exactly one argument list."""
    try:
        node = ast.parse(f"agent{argument_text}", mode="eval").body
    except SyntaxError, ValueError, MemoryError, RecursionError:
        return None
    return node if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
