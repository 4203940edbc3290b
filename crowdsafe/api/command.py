"""The context in which every public command runs."""

import functools
from collections.abc import Callable
from typing import cast

from crowdsafe.files import pin_working_directory
from crowdsafe.plugins.activation import PluginSources, load_plugins


def as_command[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with the working directory pinned and its keyword `plugins` active."""

    @functools.wraps(function)
    def run_command(*args: P.args, **kwargs: P.kwargs) -> R:
        sources = cast(PluginSources, kwargs.get("plugins", ()))
        with pin_working_directory(), load_plugins(sources).activate():
            return function(*args, **kwargs)

    return run_command
