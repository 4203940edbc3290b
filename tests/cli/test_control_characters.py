import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe.errors import escape_control_characters

NAME = "a\x1b[2J\x9b\x7f\u202e\uffffb"
ESCAPED_NAME = r"a\x1b[2J\x9b\x7f\u202e\uffffb"
CERTIFY = "--require=collision_rate<0.5", "--require=success_rate>0.5", "--max-episodes=2"


@pytest.fixture(autouse=True)
def scenario_file(cli):
    Path("named.toml").write_text(f'extends = "circle-5"\nname = {json.dumps(NAME)}')


@pytest.mark.parametrize(
    "arguments",
    [
        ("evaluate", "named.toml", f"{NAME}=orca", "straight", "--episodes=2"),
        ("sweep", "named.toml", f"{NAME}=ppo", "--vary=crowd.count=1,2", "--episodes=2"),
        ("certify", "named.toml", f"{NAME}=orca", *CERTIFY),
        ("explain", "named.toml", f"{NAME}=straight", "--episodes=4"),
        ("render", "named.toml", f"{NAME}=orca", f"--out={NAME}.svg"),
        ("show", "named.toml", f"--out={NAME}.svg"),
        ("evaluate", f"{NAME}.toml", "orca"),
        ("list", NAME),
    ],
    ids=lambda arguments: arguments[0],
)
def test_control_characters_are_printed_as_escapes(cli, arguments):
    run = cli(*arguments)
    output = run.stdout + run.stderr
    assert output.replace("\n", "").isprintable()
    assert ESCAPED_NAME in output


def test_junit_is_well_formed_with_control_characters_and_surrogates(cli):
    run = cli("certify", "named.toml", f"{NAME}\udcff=orca", *CERTIFY, "--out=out")
    assert run.returncode == 3, run.stderr
    case = ElementTree.parse("out/junit.xml").find(".//testcase")
    assert case.get("classname") == rf"{ESCAPED_NAME}\udcff: {ESCAPED_NAME}"


@given(st.text(st.characters(exclude_categories=())))
def test_escaped_text_survives_an_xml_round_trip(text):
    escaped = escape_control_characters(text)
    xml = ElementTree.tostring(ElementTree.Element("case", name=escaped), "utf-8")
    assert ElementTree.fromstring(xml).get("name") == escaped
