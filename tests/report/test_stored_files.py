import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

from crowdsafe.report.stored_files import read_columns
from crowdsafe.report.summary import hash_results


@given(st.lists(st.tuples(st.integers(0, 99), st.floats(width=32), st.floats()), min_size=1))
def test_any_results_keep_their_checksum_through_csv(tmp_path_factory, values):
    columns = [("steps", "int32"), ("return", "float32"), ("offset", "float64")]
    rows, path = np.array(values, columns), tmp_path_factory.getbasetemp() / "episodes.csv"
    table = pa.table({name: pa.array(rows[name], from_pandas=True) for name, _ in columns})
    csv.write_csv(table, path)
    assert hash_results(read_columns(path, columns)) == hash_results(rows)
