import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe.policies.loading import parse_policy_entries
from crowdsafe.policies.reference import AgentReference

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text("()=:*'\"\\,/a")
)


@given(
    st.sampled_from(["mpc", "mine.py:Policy", "run (2)/mine.py:act", "a(b=1)/mine.py:act"]),
    st.dictionaries(st.sampled_from("xyz"), SCALARS | st.lists(SCALARS, max_size=2)),
)
def test_formatted_reference_parses_to_the_same_values(target, arguments):
    reference = AgentReference.parse(str(AgentReference(target).with_arguments(arguments)))
    assert (reference.target, reference.parse_arguments()) == (target, arguments)


def test_with_arguments_replaces_and_appends():
    reference = AgentReference.parse("mpc( margin = 1, horizon=2 )")
    updated = reference.with_arguments({"margin": np.float64(0.25), "discount": 1})
    assert str(updated) == "mpc(margin=0.25, horizon=2, discount=1)"


@pytest.mark.parametrize(
    ("text", "name", "source"),
    [
        ("mpc(margin=0.3)", "mpc(margin=0.3)", "mpc(margin=0.3)"),
        ("wide=mpc(margin=0.3)", "wide", "mpc(margin=0.3)"),
        ("mpc(m=1)=mpc(margin=1)", "mpc(m=1)", "mpc(margin=1)"),
        ("mpc (wide)=orca", "mpc (wide)", "orca"),
        ("a=mine.py:act(glob='*:x=1')", "a", "mine.py:act(glob='*:x=1')"),
    ],
)
def test_name_is_split_from_a_reference_with_arguments(text, name, source):
    (entry,) = parse_policy_entries([text])
    assert (entry.name, entry.sources) == (name, (source,))


@pytest.mark.parametrize("name", ["agent (2)", "agent(lr=0.1)", "lr=0.1", "agent(1"])
def test_existing_path_is_not_split(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    (entry,) = parse_policy_entries([name])
    assert entry.name == AgentReference.parse(entry.sources[0]).target == name


def test_wildcard_gives_the_arguments_to_every_match(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.py").touch()
    (entry,) = parse_policy_entries([f"both={tmp_path}/*.py:act(gain=2)"])
    assert entry.sources == tuple(f"{tmp_path}/{name}.py:act(gain=2)" for name in "ab")
