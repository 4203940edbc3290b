"""The files that a policy's results depend on, so that a resumed run can detect an edit."""

import functools
import os
import site
import stat
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import NamedTuple

from crowdsafe.files import hash_files

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Formats that native libraries open without raising Python's `open` audit event.
_NATIVE_SUFFIXES = frozenset(
    {".bin", ".ckpt", ".data", ".dll", ".dylib", ".engine", ".gguf", ".h5", ".hdf5", ".keras"}
    | {".onnx", ".ort", ".pb", ".pt", ".pt2", ".pth", ".safetensors", ".so", ".tflite"}
)
_MISSING, _MODIFIED = "missing", "modified during the run"

type _Signature = tuple[int, int, int] | None


class FileDigest(NamedTuple):
    """A file's hash, and whether the policy is known to read it, so that deletion is an edit."""

    sha256: str
    is_required: bool


type Manifest = dict[str, FileDigest]


@functools.cache
def _get_installation_prefixes() -> tuple[str, ...]:
    libraries = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return tuple(f"{directory}{os.sep}" for directory in (PACKAGE_DIRECTORY, *libraries))


def is_installed(path: str) -> bool:
    """Return whether the absolute `path` belongs to Python, an installed package or crowdsafe."""
    return f"{path}{os.sep}".startswith(_get_installation_prefixes()) or "site-packages" in path


class FileDependencies:
    """The files that one policy has used in this process, each with its state at first use."""

    def __init__(self) -> None:
        self._signatures: dict[str, _Signature] = {}
        self._required: set[str] = set()
        self._written: set[str] = set()
        self._outputs: set[str] = set()  # Written after they were read, like a counter or a log.
        self._directories: set[str] = set()

    def record_read(self, path: str) -> None:
        """Record that the policy is about to read `path`, which need not exist."""
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if absolute_path := _normalize_dependency_path(path):
            if absolute_path not in self._signatures:
                self._signatures[absolute_path] = _get_signature(absolute_path)
            if absolute_path not in self._written:
                self._required.add(absolute_path)

    def record_write(self, path: str) -> None:
        """Record that the policy is about to write `path`."""
        if absolute_path := _normalize_dependency_path(path):
            self._written.add(absolute_path)
            if absolute_path in self._signatures:
                self._outputs.add(absolute_path)

    def record_candidate(self, text: str) -> None:
        """Record `text` if it is a path that native code could open: a file or a directory."""
        if not text or not os.path.exists(text) or not (path := _normalize_dependency_path(text)):  # noqa: PTH110
            return
        if path in self._signatures or path in self._written or path in self._directories:
            return
        if signature := _get_signature(path):
            self._signatures[path] = signature
            if path.lower().endswith(".onnx"):  # Its weights can be in other files.
                self.record_candidate(f"{path}.data")
                self.record_candidate(f"{path}_data")
                with suppress(Exception):  # `onnx` is optional, and its errors share no base class.
                    for weights_path in list_onnx_files(Path(path)):
                        self.record_candidate(str(weights_path))
            return
        self._directories.add(path)
        with suppress(OSError):
            for child in Path(path).iterdir():
                if child.suffix.lower() in _NATIVE_SUFFIXES:
                    self.record_candidate(str(child))

    def list_read_files(self) -> set[Path]:
        """Return the absolute paths that the policy has read and not written."""
        return set(map(Path, self._required - self._outputs))

    def build_manifest(self) -> Manifest:
        """Return the digest of every recorded input file, by absolute path."""
        manifest = {}
        for path, signature in self._signatures.copy().items():
            if path not in self._outputs:
                is_unchanged = _get_signature(path) == signature
                digest = _compute_digest(path, signature) if is_unchanged else _MODIFIED
                manifest[path] = FileDigest(digest, is_required=path in self._required)
        return manifest

    def matches_digests(self, digests: Sequence[tuple[str, FileDigest]]) -> bool:
        """Return whether the files in `digests` are unedited and include all those read here."""
        if self._required - self._outputs - {path for path, _ in digests}:
            return False
        for path, expected in digests:
            digest = _compute_digest(path, _get_signature(path))
            is_ignored = path in self._outputs or (digest == _MISSING and not expected.is_required)
            if digest != expected.sha256 and not is_ignored:
                return False
        return True


def _normalize_dependency_path(path: str) -> str | None:
    """Return the absolute path, or None for libraries, caches and kernel interfaces.

    Symbolic links are not resolved, so that retargeting one counts as an edit.
    """
    try:
        path = os.path.abspath(path)  # noqa: PTH100
    except OSError:  # The working directory was deleted.
        return None
    is_virtual = path.startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/")
    return None if is_virtual or is_installed(path) or "__pycache__" in path else path


def _get_signature(path: str) -> _Signature:
    """Return the size and timestamps of a regular file, and None for anything else."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError, ValueError:
        return None
    signature = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return signature if stat.S_ISREG(status.st_mode) else None


@functools.lru_cache(maxsize=4096)
def _compute_digest(path: str, signature: _Signature) -> str:
    try:
        return hash_files(Path(path)) if signature else _MISSING
    except OSError:
        return _MISSING


def list_onnx_files(path: Path) -> list[Path]:
    """Return `path`, an ONNX model, followed by the external data files that hold its weights."""
    import onnx

    tensors = onnx.load(path, "protobuf", load_external_data=False).graph.initializer
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    names = {entry.value for entry in entries if entry.key == "location"}
    return [path, *(path.parent / name for name in sorted(names))]
