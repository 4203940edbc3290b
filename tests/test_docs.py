import json
import re
import runpy
import shlex
import textwrap
import tomllib
from functools import partial
from pathlib import Path

import jsonschema
import pytest
import typer

import crowdsafe
from crowdsafe.cli.main import app
from crowdsafe.policies.catalog import list_builtin_agents
from crowdsafe.scenario.schema.crowd import CrowdConfig
from crowdsafe.scenario.sweep import load_sweep_points, parse_sweep_values
from crowdsafe.training.config import load_training_config

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("videos/*.md")]


def test_key_reference_is_current():
    page = runpy.run_path(ROOT / "docs/make_keys.py")["build_page"]()
    assert (ROOT / "docs/keys.md").read_text("utf-8") == page


def test_json_schema_accepts_builtins_and_rejects_unknown_key():
    schema = json.loads((ROOT / "docs/scenario.schema.json").read_text("utf-8"))
    for file in ROOT.glob("scenarios/*.toml"):
        jsonschema.validate(tomllib.loads(file.read_text("utf-8")), schema)
    with pytest.raises(jsonschema.ValidationError, match="cont"):
        jsonschema.validate({"crowd": {"cont": 5}}, schema)
    assert schema["$defs"]["CrowdConfig"]["properties"].keys() == CrowdConfig.model_fields.keys()


def extract_code_blocks(page, language):
    matches = re.findall(
        r"^ *```([^\n]*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    return [textwrap.dedent(text) for kind, text in matches if kind == language]


def test_documented_commands_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("env.config").write_text("[sim]\nhuman_num = 5\n")
    lines = [
        line
        for page in PAGES
        for text in extract_code_blocks(page, "")
        for line in text.splitlines()
    ]
    commands = [shlex.split(line, True)[1:] for line in lines if line.startswith("crowdsafe ")]
    assert len(commands) > 15
    for subcommand, *arguments in commands:
        parameters = (
            typer.main.get_command(app)
            .commands[subcommand]
            .make_context(subcommand, arguments)
            .params
        )
        if parameters.get("plugins"):  # tests/plugins runs the manual's plug-ins.
            continue
        if subcommand == "train":
            load_training_config(parameters["recipe"], parameters["overrides"])
        elif "scenario" in parameters and "." not in parameters["scenario"]:
            varied = parse_sweep_values(parameters["vary"]) if parameters.get("vary") else {}
            load_sweep_points(parameters["scenario"], varied, parameters["overrides"])
        names = parameters.get("agents") or filter(None, [parameters.get("agent")])
        assert {name for name in names if not set(name) & set("./")} <= list_builtin_agents().keys()


def train_briefly(train, recipe, set=None, **options):
    parameters = {key: value for key, value in (set or {}).items() if key != "metrics.episodes"}
    metrics = parameters.get("metrics", {}) | {"episodes": 2}
    short_run = {"steps": 5000, "validation.episodes": 2, "metrics": metrics}
    return train(recipe, set=parameters | short_run, **options)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for subcommand in ("evaluate", "sweep"):
        monkeypatch.setattr(
            crowdsafe, subcommand, partial(getattr(crowdsafe, subcommand), episodes=50)
        )
    monkeypatch.setattr(crowdsafe, "train", partial(train_briefly, crowdsafe.train))
    namespace = {}
    for example in extract_code_blocks(page, "python"):
        if "SLURMCluster" not in example:
            source = example.replace("learn(1_000_000)", "learn(1)").replace("es=20", "es=2")
            exec(source, namespace)
    # A policy that an example only defines must also work when it is evaluated.
    if policy := namespace.get("act"):
        assert crowdsafe.evaluate("circle-5", policy).episodes.steps.min() > 0


@pytest.mark.parametrize("index", [0, 1], ids=["batched", "per_episode"])
def test_policy_example_reaches_the_goal_without_pedestrians(index):
    examples = extract_code_blocks(ROOT / "docs/agents.md", "python")
    exec([example for example in examples if "act" in example][index], namespace := {})
    result = crowdsafe.evaluate("circle-5", namespace["act"], episodes=50, set={"crowd.count": 0})
    # 8 m less the robot's radius, at about 1 m/s, is 31 or 32 steps of 0.25 s.
    assert result.episodes.time_to_goal.min() == pytest.approx(7.875, abs=0.13)


def test_api_reference_is_current():
    page = runpy.run_path(ROOT / "docs/make_api.py")["build_page"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_toml_examples_load(page, tmp_path):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
        assert (page.parent / target).exists()
    for example in extract_code_blocks(page, "toml"):
        (file := tmp_path / "example.toml").write_text(example, "utf-8")
        is_recipe = "algorithm" in tomllib.loads(example)
        assert (load_training_config if is_recipe else crowdsafe.load_scenario)(
            file
        ).name == "example"
