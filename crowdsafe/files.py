"""Reading users' text files, writing results atomically, and finding the shipped data."""

import hashlib
import itertools
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from tempfile import TemporaryFile

from crowdsafe.errors import InputError, escape_control_characters
from crowdsafe.types import JsonDict

MAX_TEXT_BYTES = 16 * 2**20
# What TOML, JSON and YAML parsers raise, including for excessive nesting or too many digits.
PARSE_ERRORS = ValueError, RecursionError
WORK_DIRECTORY_NAME = "unfinished"  # Holds work in progress, inside an output directory.
# During a job on a cluster worker, maps each of the user's paths to its transferred copy.
WORKER_FILE_COPIES: ContextVar[Mapping[str, Path] | None] = ContextVar("copies", default=None)


@dataclass(frozen=True)
class _PathScope:
    directory: Path
    user_paths: dict[Path, Path] = field(default_factory=dict)  # As typed, by absolute path.


_PATH_SCOPE: ContextVar[_PathScope | None] = ContextVar("path_scope", default=None)


@contextmanager
def pin_working_directory() -> Iterator[None]:
    """Make the current directory the base directory for the block, and restore it afterwards.

    A nested block keeps the outer block's base directory.
    In an `InputError` from the block, paths from `anchor_path` regain the user's spelling.
    """
    previous_directory, scope = Path.cwd(), _PathScope(get_base_directory())
    token = _PATH_SCOPE.set(scope)
    try:
        yield
    except InputError as error:
        for absolute, user_path in scope.user_paths.items():
            old, new = (escape_control_characters(str(path)) for path in (absolute, user_path))
            parts = re.split(rf"(?<!\S){re.escape(old)}(?![\w-])", str(error))
            error.args = (new.join(parts),)
        raise
    finally:
        _PATH_SCOPE.reset(token)
        with suppress(OSError):  # The directory was deleted.
            os.chdir(previous_directory)


def set_base_directory(directory: Path) -> None:
    """Change to `directory`, and make it the base directory for the rest of this thread's life."""
    os.chdir(directory)
    _PATH_SCOPE.set(_PathScope(directory))


def get_base_directory() -> Path:
    """Return the pinned directory, or the current one if none is pinned."""
    return scope.directory if (scope := _PATH_SCOPE.get()) else Path.cwd()


def anchor_path(path: Path) -> Path:
    """Return the output path `path` as an absolute path, taken from the base directory."""
    if path.is_absolute():
        return path
    absolute = get_base_directory() / path
    if scope := _PATH_SCOPE.get():
        scope.user_paths[absolute] = path
    return absolute


def _locate_input(path: Path) -> Path:
    """Return `path`, or its match in the base directory if user code has left that directory."""
    if path.is_absolute() or not (scope := _PATH_SCOPE.get()) or scope.directory.samefile("."):
        return path
    return scope.directory / path if os.path.lexists(scope.directory / path) else path


def get_data_directory(name: str) -> Path:
    """Return the data directory `name`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    wheel_directory = package / "shipped" / name
    return wheel_directory if wheel_directory.is_dir() else package.parent / name


def resolve_user_path(path: str | Path) -> Path:
    """Return the location of the user's input `path`, with `~` expanded, or of a worker's copy."""
    # pathlib's own expanduser raises on a name such as ~draft.toml.
    copy = (WORKER_FILE_COPIES.get() or {}).get(str(Path(path)))
    return copy or _locate_input(Path(os.path.expanduser(path)))  # noqa: PTH111


def require_file(path: Path) -> None:
    """Raise `InputError` unless `path` is an existing file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")


def parse_output_path(out: str | Path) -> Path:
    """Return the value of `--out` as a path, with `~` expanded."""
    return Path(os.path.expanduser(out))  # noqa: PTH111


def format_reference(source: str | PurePath) -> str:
    """Return `source` as text. A path that could be read as a built-in name gets a `./` prefix."""
    is_bare = isinstance(source, PurePath) and re.fullmatch(r"[\w-]+", str(source))
    return f"./{source}" if is_bare else str(source)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the UTF-8 text in the user's file `path`, whose size must not exceed `max_bytes`."""
    try:
        if resolve_user_path(path).stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MB.")
        return resolve_user_path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_toml(path: Path) -> JsonDict:
    """Return the parsed content of the user's TOML file `path`, or raise `InputError`."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except PARSE_ERRORS as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Write key = value, with text in straight quotes, "
            "a point in decimals, and # before a comment."
        ) from None


def check_format(version: object, max_version: int, path: Path) -> None:
    """Raise `InputError` unless the format `version` of the file `path` is 1 to `max_version`."""
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{path}: format: this crowdsafe reads formats 1 to {max_version}, not {version!r}. "
            "Upgrade crowdsafe."
        )


def get_file_signature(*paths: str) -> tuple[tuple[int, int], ...]:
    """Return a cache key: the modification time (ns) and size of each existing file in `paths`."""
    statuses = (file.stat() for file in map(resolve_user_path, paths) if file.is_file())
    return tuple((status.st_mtime_ns, status.st_size) for status in statuses)


def hash_files(*paths: Path) -> str:
    """Return the hexadecimal SHA-256 of the concatenated contents of `paths`."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def check_new_file(path: Path, suffixes: Collection[str]) -> Path:
    """Return the output `path`, after checking it so that a run fails before it does any work.

    Raises:
        InputError: `path` exists, is not writable, or has a suffix that is not in `suffixes`.
    """
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: can't be written in that format. Use {', '.join(suffixes)}.")
    try:
        if (absolute := anchor_path(path)).exists(follow_symlinks=False):
            raise InputError(f"{path}: already exists. Remove it, or choose another --out.")
        directory = next(parent for parent in absolute.parents if parent.exists())
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror}.") from None
    return path


@contextmanager
def handle_write_errors(path: Path) -> Iterator[None]:
    """Create the parent of `path`, and convert an `OSError` in the block to an `InputError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror or error}.") from None


def get_temporary_path(path: Path) -> Path:
    """Return a hidden path beside `path` that is unique to this process."""
    return path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}")


def get_target_name(name: str) -> str:
    """Return the file name from which `get_temporary_path` made `name`, or `name` if it did not."""
    return re.sub(r"^\.(.+)\.\d+\.draft(\.\w+)?$", r"\1\2", name)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block completes."""
    temporary_path = get_temporary_path(path)
    with handle_write_errors(path):
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def iterate_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, and then the same with -2, -3, … after its stem."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


@contextmanager
def create_new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, as `write_atomically` does, but never replace a file.

    If `path` has appeared by the end of the block, the output gets a numbered name, which an
    `InputError` reports.
    """
    absolute = anchor_path(path)
    temporary_path = get_temporary_path(absolute)
    with handle_write_errors(absolute):
        try:
            yield temporary_path
            for target in iterate_numbered_paths(absolute):
                with suppress(FileExistsError):
                    target.touch(exist_ok=False)
                    break
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    if target != absolute:
        raise InputError(
            f"{path}: was created by something else during this run, and is unchanged. "
            f"The output is in {path.with_name(target.name)}."
        )


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` to `path` as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
