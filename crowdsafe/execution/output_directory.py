"""The `--out` directory: locking it, resuming its job, and publishing files without replacing any.

While a job is unfinished, its state is in the work directory, `unfinished/`.
"""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from crowdsafe.errors import InputError
from crowdsafe.files import (
    WORK_DIRECTORY_NAME,
    anchor_path,
    check_format,
    get_target_name,
    hash_files,
    read_text,
    write_text,
)
from crowdsafe.scenario.migrations import migrate_record
from crowdsafe.types import JsonDict

JOB_FORMAT = 2
_JOB_FILE, _LOCK_FILE = "job.json", "lock"
_MANIFEST_FILE = "published.json"  # The SHA-256 of each file that this job has published.
_TRAINING_LOG = "log.csv"  # The one file that a running job rewrites in the output directory.
_OS_METADATA_FILES = ".DS_Store", "Thumbs.db", "desktop.ini"
_STAGING_DIRECTORY = "staging"
# Every file that a job writes in its work directory. No other file there is deleted.
_WORK_FILE_PATTERN = re.compile(
    r"(job|published)\.json|lock|\d+-\w+-\d+\.(npy|json|arrow)"
    r"|(checkpoint|weights)\.safetensors|policy\.onnx"
)
_FIX = "Choose another --out directory."


@contextmanager
def lock_output_directory(
    output_directory: Path, job: JsonDict, output_names: Iterable[str] = ()
) -> Iterator[Path]:
    """Lock an output directory for a job, and create it if necessary.

    The work files are deleted if the block succeeds. Otherwise they stay for a later run.

    Args:
        output_directory: The path as the user wrote it.
        job: The fields that identify the job. An unfinished job resumes only if all are equal.
        output_names: Files that the job will publish. A conflict with them is reported now.

    Yields:
        The absolute path of the work directory.

    Raises:
        InputError: If the directory is locked or unwritable, or holds other files or another job.
    """
    directory = anchor_path(output_directory)
    work_directory = directory / WORK_DIRECTORY_NAME
    lock_path = work_directory / _LOCK_FILE
    try:
        new_paths = [path for path in (lock_path, work_directory, directory) if not path.exists()]
        if lock_path not in new_paths and lock_path.stat().st_size:  # Locking would truncate it.
            raise InputError(f"{output_directory}: already holds other files. {_FIX}")
        work_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_path, blocking=False).acquire()
    except Timeout:
        raise InputError(f"{output_directory}: is locked by another run. {_FIX}") from None
    except OSError as error:
        message = f"{output_directory}: can't be used for --out: {error.strerror}. {_FIX}"
        raise InputError(message) from None
    is_accepted = is_finished = False
    try:
        with lock:
            _register_job(directory, json.loads(json.dumps({"format": JOB_FORMAT} | job)))
            if conflict := _find_conflict(work_directory, output_names):
                raise InputError(_describe_conflict(output_directory / conflict))
            is_accepted = True
            for path in directory.glob(".*"):  # Temporary files from a killed run.
                if get_target_name(path.name) == _TRAINING_LOG:
                    path.unlink()
            yield work_directory
        is_finished = True
    finally:
        has_progress = {path.name for path in work_directory.glob("*")} - {_JOB_FILE, _LOCK_FILE}
        if is_finished or (is_accepted and not has_progress):
            _remove_work_files(work_directory)
        if not (is_accepted and has_unfinished_job(directory)):
            for path in new_paths:
                with suppress(OSError):  # A directory that is not empty stays.
                    path.rmdir() if path.is_dir() else path.unlink()


def has_unfinished_job(directory: Path) -> bool:
    """Return whether `directory` holds a job to resume. `unfinished/` may hold only user files."""
    return (directory / WORK_DIRECTORY_NAME / _JOB_FILE).exists()


def _remove_work_files(work_directory: Path) -> None:
    # The job file goes first, so that a partly removed job is never resumed.
    (work_directory / _JOB_FILE).unlink(missing_ok=True)
    for path in list(work_directory.glob("*")):
        is_work_file = _WORK_FILE_PATTERN.fullmatch(get_target_name(path.name))
        if is_work_file or path.name in _OS_METADATA_FILES:
            path.unlink()
    with suppress(OSError):  # It holds a user's file.
        work_directory.rmdir()


def _register_job(directory: Path, job: JsonDict) -> None:
    """Record `job` in an empty `directory`, or check that it equals the job recorded there."""
    job_path = directory / WORK_DIRECTORY_NAME / _JOB_FILE
    if not job_path.exists():
        ignored_names = {WORK_DIRECTORY_NAME, *_OS_METADATA_FILES}
        names = {path.name for path in directory.iterdir()} - ignored_names
        if names or any(path.name != _LOCK_FILE for path in job_path.parent.glob("[!.]*")):
            raise InputError(f"{directory}: already holds other files. {_FIX}")
        write_text(job_path, json.dumps(job))
        return
    try:
        stored_job = json.loads(read_text(job_path))
    except json.JSONDecodeError:
        raise InputError(f"{job_path}: is not valid JSON. {_FIX}") from None
    check_format(stored_job.get("format"), JOB_FORMAT, job_path)
    stored_job = migrate_record(stored_job)
    if changed_keys := [key for key in job if stored_job.get(key) != job[key]]:
        raise InputError(
            f"{directory}: holds an unfinished job that differs in its {', '.join(changed_keys)}. "
            "Repeat that job's command to resume it, or choose another --out directory."
        )


def _find_published_files(work_directory: Path) -> set[str]:
    """Return the relative paths of the files that this job published and nobody has edited."""
    directory, manifest_path = work_directory.parent, work_directory / _MANIFEST_FILE
    manifest = json.loads(read_text(manifest_path)) if manifest_path.exists() else {}
    return {
        name
        for name, digest in manifest.items()
        if (path := directory / name).resolve().is_relative_to(directory.resolve())
        and path.is_file(follow_symlinks=False)
        and hash_files(path) == digest
    }


def _find_conflict(work_directory: Path, names: Iterable[str]) -> Path | None:
    """Return the relative path of a user's file that prevents publishing one of `names`."""
    directory, published_names = work_directory.parent, _find_published_files(work_directory)
    for name in names:
        if name not in published_names and (directory / name).exists(follow_symlinks=False):
            return Path(name)
        for parent in Path(name).parents:
            if (path := directory / parent).exists(follow_symlinks=False) and not path.is_dir():
                return parent
    return None


def _describe_conflict(path: Path) -> str:
    return (
        f"{path}: was not written by this job, which needs that name. "
        "Move or rename it, and repeat the command to resume."
    )


@contextmanager
def stage_output_files(work_directory: Path) -> Iterator[Path]:
    """Yield a staging directory, and move its files to the output directory after the block.

    Args:
        work_directory: The path from `lock_output_directory`.

    Raises:
        InputError: If a write fails, or if a file would replace a user's file. In the second case
            no file is moved, and all stay in the staging directory.
    """
    staging = work_directory / _STAGING_DIRECTORY
    shutil.rmtree(staging, ignore_errors=True)
    try:
        try:
            staging.mkdir()
            yield staging
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        _move_staged_files(work_directory)
    except OSError as error:
        message = f"{work_directory.parent}: can't be written: {error.strerror or error}."
        raise InputError(message) from None
    shutil.rmtree(staging, ignore_errors=True)


def _move_staged_files(work_directory: Path) -> None:
    staging, directory = work_directory / _STAGING_DIRECTORY, work_directory.parent
    # summary.json moves last, so that its presence means that the output is complete.
    paths = sorted(staging.rglob("*"), key=lambda path: (path.name == "summary.json", path))
    manifest = {
        path.relative_to(staging).as_posix(): hash_files(path) for path in paths if path.is_file()
    }
    if conflict := _find_conflict(work_directory, manifest):
        raise InputError(f"{_describe_conflict(directory / conflict)} The output is in {staging}.")
    for name in _find_published_files(work_directory):  # From a run killed while publishing.
        (directory / name).unlink()
    write_text(work_directory / _MANIFEST_FILE, json.dumps(manifest))
    for name in manifest:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(directory / name)
