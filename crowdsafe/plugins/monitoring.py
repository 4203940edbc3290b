"""Confining the side effects of user code: its exceptions, `os.chdir` and file access."""

import functools
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PurePath
from types import CodeType

from crowdsafe.errors import InputError
from crowdsafe.plugins.dependencies import PACKAGE_DIRECTORY, FileDependencies

# The name under which a user module's builtins hold its `FileDependencies`.
DEPENDENCIES_KEY = "__crowdsafe_dependencies__"
_AUDIT_EVENTS = frozenset({"open", "os.chdir", "os.rename"})
_TOOL_IDS = 4, 3  # The `sys.monitoring` identifiers that Python does not reserve.
# The working directory is process-wide, so calls that change it run one at a time.
_WORKING_DIRECTORY_LOCK = threading.RLock()
_INSTALLATION_LOCK = threading.Lock()


class UserCodeError(InputError):
    """User code raised an exception, or tried to exit, while it was being loaded."""


def format_exception_message(error: BaseException) -> str:
    """Return the message of `error` on one line, truncated to 300 characters."""
    try:
        return " ".join(str(error).split())[:300]
    except BaseException:  # `__str__` can be user code too.
        return ""


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, and the innermost line of user code that it left."""
    location = ""
    for frame in traceback.extract_tb(error.__traceback__):
        path = frame.filename
        if not path.startswith((str(PACKAGE_DIRECTORY), "<")) and "site-packages" not in path:
            location = f" ({Path(path).name}, line {frame.lineno})"
    return f"{type(error).__name__}: {format_exception_message(error)}{location}"


@contextmanager
def convert_exceptions(
    subject: str, error_type: type[InputError] = UserCodeError
) -> Iterator[None]:
    """Convert an exception in the block to `error_type`, with the message "`subject` raised ...".

    `KeyboardInterrupt` and `error_type` itself propagate unchanged.
    """
    try:
        yield
    except KeyboardInterrupt, error_type:
        raise
    except BaseException as error:
        raise error_type(f"{subject} raised {describe_exception(error)}") from error


class CallMonitor:
    """Records the files that one policy uses, and confines its `os.chdir` to its own calls."""

    def __init__(self) -> None:
        self.dependencies = FileDependencies()
        self._working_directory: Path | None = None
        self._caller_directories: dict[int, Path] = {}  # By thread, from its first `os.chdir`.
        with _INSTALLATION_LOCK:
            self._tool_id = _install_hooks()

    @contextmanager
    def monitor_calls(self) -> Iterator[None]:
        """Run the block in the policy's working directory, then restore the caller's."""
        if _ACTIVE_MONITOR.get() is self:
            yield
            return
        token = _ACTIVE_MONITOR.set(self)
        try:
            if self._working_directory:
                with suppress(FileNotFoundError):
                    os.chdir(self._working_directory)
            yield
        finally:
            _ACTIVE_MONITOR.reset(token)
            if self._caller_directories:
                self._restore_directory()

    def instrument_code(self, code: CodeType) -> None:
        """Record the paths that `code` contains as literals or passes as a first argument.

        Native libraries raise no audit event, so this is how their input files are found.
        """
        if self._tool_id is not None:
            sys.monitoring.set_local_events(self._tool_id, code, sys.monitoring.events.CALL)
        directory = os.path.dirname(code.co_filename)  # noqa: PTH120
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.instrument_code(constant)
            elif isinstance(constant, str):
                self.dependencies.record_candidate(constant)
                self.dependencies.record_candidate(os.path.join(directory, constant))  # noqa: PTH118

    def handle_event(self, event: str, arguments: tuple[object, ...]) -> None:
        """Handle an audit `event` and its `arguments`, which Python raises before the operation."""
        match event, arguments:
            case "os.chdir", _ if threading.get_ident() not in self._caller_directories:
                _WORKING_DIRECTORY_LOCK.acquire()
                try:
                    self._caller_directories[threading.get_ident()] = Path.cwd()
                except OSError:
                    _WORKING_DIRECTORY_LOCK.release()
            case "os.rename", (_, str() | bytes() | os.PathLike() as target, *_):
                self.dependencies.record_write(os.fsdecode(target))
            case "open", (str() | bytes() | os.PathLike() as path, _, int(flags)):
                if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                    self.dependencies.record_write(os.fsdecode(path))
                else:
                    self.dependencies.record_read(os.fsdecode(path))

    def _restore_directory(self) -> None:
        if (caller_directory := self._caller_directories.pop(threading.get_ident(), None)) is None:
            return
        try:
            with suppress(FileNotFoundError):
                directory = Path.cwd()
                self._working_directory = None if directory == caller_directory else directory
            os.chdir(caller_directory)
        finally:
            _WORKING_DIRECTORY_LOCK.release()


_ACTIVE_MONITOR: ContextVar[CallMonitor | None] = ContextVar("active_monitor", default=None)


@functools.cache
def _install_hooks() -> int | None:
    """Install the hooks once, and return their `sys.monitoring` identifier if one is free."""
    sys.addaudithook(_handle_audit_event)
    for tool_id in _TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) is None:
            sys.monitoring.use_tool_id(tool_id, "crowdsafe")
            sys.monitoring.register_callback(tool_id, sys.monitoring.events.CALL, _handle_call)
            return tool_id
    return None


def _handle_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event in _AUDIT_EVENTS and (monitor := _ACTIVE_MONITOR.get()):
        monitor.handle_event(event, arguments)


def _handle_call(code: CodeType, offset: int, function: object, argument: object) -> object:
    """Record a path argument. A call site that passes anything else is not monitored again."""
    if not issubclass(type(argument), (str, PurePath)):
        return sys.monitoring.DISABLE
    # The frame identifies the policy in threads that it started, which have no active monitor.
    if dependencies := sys._getframe(1).f_builtins.get(DEPENDENCIES_KEY):
        dependencies.record_candidate(str(argument))
    elif monitor := _ACTIVE_MONITOR.get():
        monitor.dependencies.record_candidate(str(argument))
    return None
