"""Protect the process's standard output and exit status from user code that runs inside it."""

import atexit
import ctypes
import os
import platform
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TextIO

from crowdsafe.errors import escape_control_characters

EXIT_ERROR = 2


def reserve_stdout() -> TextIO:
    """Return a private stream to standard output, and point file descriptor 1 at standard error.

    Native code and child processes write to descriptor 1. It is never restored, because C
    flushes its buffers when the process exits.
    """
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # The shell closed it. os.dup must not reuse its number.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
    stream = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
    os.dup2(2, 1)
    return stream


class ExitGuard:
    """Intercepts `os._exit` and C's `exit`, which raise no exception.

    Either one exits with `status`, or with `EXIT_ERROR` while `status` is None.
    """

    def __init__(self) -> None:
        self.status: int | None = None
        self._pid, self._os_exit = os.getpid(), os._exit
        self._is_finalizing = False

    def install(self) -> None:
        """Install the guard. Call it before importing user code, whose handlers then run first."""
        os._exit = sys.modules[os.name]._exit = self._exit_process  # type: ignore[attr-defined]
        if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
            return
        libc = ctypes.CDLL(None)
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._handle_native_exit)
        libc["__cxa_atexit"](self._callback, None, self._callback)
        atexit.register(self._remove_callback, libc)

    def _remove_callback(self, libc: ctypes.CDLL) -> None:
        """Unregister the callback, which must not run after the interpreter is finalized."""
        self._is_finalizing = True
        libc["__cxa_finalize"](self._callback)  # Calls the callback, then unregisters it.

    def _handle_native_exit(self, _: int | None) -> None:
        if not self._is_finalizing and os.getpid() == self._pid:
            self._exit_process(EXIT_ERROR)

    def _exit_process(self, status: int) -> NoReturn:
        if os.getpid() != self._pid:  # A forked child keeps its own exit status.
            self._os_exit(status)
        if self.status is None:
            frames = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
            location = "".join(f" ({Path(f.filename).name}, line {f.lineno})" for f in frames[-1:])
            message = f"Error: os._exit() or exit() was called before the job finished{location}."
            with suppress(OSError):
                os.write(2, os.fsencode(f"{escape_control_characters(message)}\n"))
        self._os_exit(EXIT_ERROR if self.status is None else self.status)
