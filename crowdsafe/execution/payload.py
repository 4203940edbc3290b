"""A job packed with its input files, for a worker that has no shared filesystem."""

import functools
import pickle
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple, cast

from crowdsafe.errors import InputError
from crowdsafe.execution.executor import UNPICKLABLE_MESSAGE, Job
from crowdsafe.files import WORKER_FILE_COPIES, resolve_user_path
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.plugins.dependencies import Manifest
from crowdsafe.plugins.monitoring import describe_exception
from crowdsafe.plugins.user_code import clear_import_cache

if TYPE_CHECKING:
    import pyarrow as pa

MAX_PAYLOAD_BYTES = 500 * 2**20

type FileContents = tuple[tuple[str, bytes], ...]  # Each file's archive path and content.


class ChunkResult(NamedTuple):
    """The result of a chunk of episodes.

    Attributes:
        rows: A row per episode.
        manifest: The digests of the files that the policy's user code had used by the last episode.
        records: The rows that a `TrajectoryRecorder` recorded for `--trajectories`, if any.
    """

    rows: EpisodeResults
    manifest: Manifest | None
    records: pa.Table | None = None


@dataclass(frozen=True)
class JobPayload[T]:
    """A pickled job and copies of its files.

    A file's archive path is its absolute path without the root. The copies therefore keep their
    relative locations, and a module still finds the files beside it.

    Attributes:
        pickled_call: The job's function.
        archive_paths: The archive path of each path as the user wrote it.
        files: The files.
    """

    pickled_call: bytes
    archive_paths: dict[str, str]
    files: FileContents

    @classmethod
    def from_job(cls, job: Job[T]) -> JobPayload[T]:
        """Pack `job`. Raise `InputError` if its files are too large or it can't be pickled."""
        import cloudpickle

        required_files = job.list_required_files()
        paths = sorted({path for group in required_files.values() for path in group})
        if sum(path.stat().st_size for path in paths) > MAX_PAYLOAD_BYTES:
            raise InputError(
                f"{max(paths, key=lambda path: path.stat().st_size)}: the files for --cluster "
                f"exceed {MAX_PAYLOAD_BYTES >> 20} MB. Use smaller files, or use --workers."
            )
        try:
            pickled_call = cloudpickle.dumps(job.call)
        except pickle.PicklingError, TypeError:
            raise InputError(UNPICKLABLE_MESSAGE) from None
        return cls(
            pickled_call,
            {str(Path(path)): _to_archive_path(resolve_user_path(path)) for path in required_files},
            tuple((_to_archive_path(path), path.read_bytes()) for path in paths),
        )

    def run(self) -> T:
        """Run the job with the user's paths redirected to the copies, and return its result."""
        directory = _unpack_files(self.files)  # The reference keeps the files from being deleted.
        root = Path(directory.name)
        token = WORKER_FILE_COPIES.set(
            {path: root / copy for path, copy in self.archive_paths.items()}
        )
        try:
            try:
                call = pickle.loads(self.pickled_call)
            except ImportError as error:
                raise InputError(
                    f"{UNPICKLABLE_MESSAGE} A worker raised {describe_exception(error)}"
                ) from None
            result = call()
        finally:
            WORKER_FILE_COPIES.reset(token)
        if isinstance(result, ChunkResult) and result.manifest:
            return cast(T, result._replace(manifest=_restore_paths(result.manifest, root)))
        return result


def _restore_paths(manifest: Manifest, root: Path) -> Manifest:
    """Return `manifest` with the path of each copy under `root` replaced by its original's."""
    return {
        path.removeprefix(str(root.resolve())).removeprefix(str(root)): digest
        for path, digest in manifest.items()
    }


def _to_archive_path(path: Path) -> str:
    """Return the archive path. A symlink to a file keeps its name, which other files refer to."""
    absolute_path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return absolute_path.relative_to(absolute_path.anchor).as_posix()


@functools.lru_cache(maxsize=1)
def _unpack_files(files: FileContents) -> TemporaryDirectory[str]:
    clear_import_cache()  # A worker outlives a run, and must not reuse earlier modules.
    directory = TemporaryDirectory(prefix="crowdsafe-")
    for archive_path, content in files:
        (path := Path(directory.name, archive_path)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return directory
