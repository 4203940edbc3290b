"""Reading and checking the `summary.json` and `episodes.csv` of a results directory."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from crowdsafe.errors import InputError
from crowdsafe.files import check_format, read_text
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.report.episode_table import CATEGORIES
from crowdsafe.report.summary import FORMAT, compute_checksum, hash_results, list_points
from crowdsafe.types import JsonDict, JsonValue

_MAX_SUMMARY_BYTES = 2**31
_FIX = "Restore it, or repeat the run."


@contextmanager
def convert_content_errors(path: Path) -> Iterator[None]:
    """Report the exceptions that malformed content causes in the block as damage to `path`."""
    try:
        yield
    except InputError:
        raise
    except LookupError, TypeError, ValueError, AttributeError, RecursionError:
        raise InputError(f"{path}: is damaged, or was not written by crowdsafe. {_FIX}") from None


def make_edit_error(path: Path) -> InputError:
    """Return the error for the file `path` of episodes, whose values are not those of the run."""
    return InputError(
        f"{path}: does not match summary.json. It was edited, or saved by a spreadsheet, which "
        f"rounds numbers and can change the separator. {_FIX}"
    )


def read_document(path: Path) -> JsonValue:
    """Return the content of the `summary.json` at `path`, if its format and checksum are valid."""
    text = read_text(path, _MAX_SUMMARY_BYTES)
    with convert_content_errors(path):
        document = json.loads(text)
        version = (document[0] if isinstance(document, list) else document)["format"]
        check_format(version, FORMAT, path)
        if version > 1:
            expected = list_points(document)[0]["metadata"].pop("checksum")
            if compute_checksum(document) != expected:
                raise InputError(f"{path}: was edited after crowdsafe wrote it. {_FIX}")
        return document


def read_columns(path: Path, columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Return `columns`, pairs of a name and a NumPy type, of every row of the CSV file `path`."""
    if not path.is_file():
        raise InputError(f"{path}: is missing. {_FIX}")
    dtype = np.dtype([(name, type_name) for name, type_name in columns])
    types = {
        name: pa.string() if name in CATEGORIES else pa.from_numpy_dtype(dtype[name])
        for name, _ in columns
    }
    options = csv.ConvertOptions(
        column_types=types, include_columns=list(types), strings_can_be_null=True
    )
    try:
        parse_options = csv.ParseOptions(newlines_in_values=True)
        table = csv.read_csv(path, parse_options=parse_options, convert_options=options)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error}.") from None
    except pa.ArrowException:
        raise make_edit_error(path) from None
    rows = np.empty(len(table), dtype)
    for name in types:
        values = (
            compute.index_in(table[name], CATEGORIES[name]) if name in CATEGORIES else table[name]
        )
        if values.null_count and dtype[name].kind != "f":
            raise make_edit_error(path)
        rows[name] = values.to_numpy()
    return rows


def read_results(path: Path, entries: Sequence[JsonDict]) -> list[EpisodeResults]:
    """Return each run's rows in the CSV file `path`, checked against the summary's `entries`."""
    runs = [run for entry in entries for agent in entry["metadata"]["runs"] for run in agent]
    rows = read_columns(path, entries[0]["metadata"]["columns"])
    results = np.split(rows, np.cumsum([run["episodes"] for run in runs])[:-1])
    if list(map(hash_results, results)) != [run["checksum"] for run in runs]:
        raise make_edit_error(path)
    return results
