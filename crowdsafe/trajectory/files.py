"""The files of trajectories: recorded rows in the work directory, and `trajectories.parquet`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from crowdsafe.files import write_atomically

# These change at every step. Compression would shrink them little, and slowly.
_CONTINUOUS_COLUMNS = "x", "y", "vx", "vy", "heading"
_WRITE_BATCH_SIZE = 16_384


def save_records(records: pa.Table, path: Path) -> None:
    """Atomically write the rows of a `TrajectoryRecorder` to `path`, as an Arrow file."""
    with (
        write_atomically(path) as temporary_path,
        pa.OSFile(bytes(temporary_path), "wb") as file,
        pa.ipc.new_file(file, records.schema) as writer,
    ):
        writer.write_table(records)


def load_records(path: Path) -> pa.Table:
    """Map the file that `save_records` wrote at `path` into memory."""
    with pa.memory_map(bytes(path)) as file:
        return pa.ipc.open_file(file).read_all()


def write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    """Write `tables`, at least one, to the Parquet file `path`, one at a time."""
    first_table = next(tables)
    # Nullable columns and dictionaries of numbers would triple the time to encode a row.
    schema = pa.schema(field.with_nullable(False) for field in first_table.schema)
    text_columns = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    repetitive_columns = [name for name in schema.names if name not in _CONTINUOUS_COLUMNS]
    with (
        pa.OSFile(bytes(path), "wb") as file,
        parquet.ParquetWriter(
            file,
            schema,
            use_dictionary=text_columns,
            compression=dict.fromkeys(repetitive_columns, "snappy"),
            # Readers skip row groups by the statistics of the columns up to `episode`.
            write_statistics=schema.names[: schema.names.index("episode") + 1],
            write_batch_size=_WRITE_BATCH_SIZE,
            store_schema=False,  # Text columns are then read as text, not as categories.
        ) as writer,
    ):
        for table in chain([first_table], tables):
            if len(table):
                writer.write_table(pa.table(table.columns, schema=schema))
