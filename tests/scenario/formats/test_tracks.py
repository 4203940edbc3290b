import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdsafe import InputError
from crowdsafe.scenario.formats.tracks import read_tracks


@pytest.mark.parametrize("rows", ["1,1,0,5,0,1\n2,1,0,6,0,1", "1,10,3,0.5,0\n2,11,3,0.6,0"])
def test_rows_that_are_longer_than_the_header_are_refused(tmp_path, rows):
    (file := tmp_path / "tracks.csv").write_text(f"frame,id,x,y\n{rows}")
    with pytest.raises(InputError, match="line 2: has more cells than the 4"):
        read_tracks(file)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    positions=st.lists(st.tuples(*[st.integers(-(10**6), 10**6)] * 2), min_size=2, max_size=6),
    order=st.permutations(range(4)),
    separator=st.sampled_from([";", "\t", " ", "|"]),
    marks=st.sampled_from([",.", ".,", "',"]),
    comment_marker=st.sampled_from(["", "# ", "%"]),
)
def test_positions_round_trip_in_any_column_order_and_number_format(
    tmp_path_factory, positions, order, separator, marks, comment_marker
):
    expected = np.array(positions) / 100
    rows = [["frame", "id", "x", "y"]] + [
        [f"{999 + index:,}", "1", f"{x:,.2f}", f"{y:,.2f}"] for index, (x, y) in enumerate(expected)
    ]
    text = "\n".join(separator.join(row[index] for index in order) for row in rows)
    file = tmp_path_factory.mktemp("formats") / "tracks.txt"
    file.write_text(comment_marker + text.translate(str.maketrans(",.", marks)))
    samples = read_tracks(file).samples
    assert samples["frame"].tolist() == list(range(999, 999 + len(expected)))
    np.testing.assert_allclose(samples[["x", "y"]], expected)
