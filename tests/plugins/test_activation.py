import hashlib
import importlib
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import crowdsafe
from crowdsafe import InputError
from crowdsafe.metrics.base import RISK_MEASURES
from crowdsafe.plugins import dependencies
from crowdsafe.plugins.activation import get_active_plugins, load_plugins

BUILT_INS = ["mean", "cvar", "cpt"]


def build_source(name="mine", body="return p"):
    return f"import crowdsafe\n@crowdsafe.register_risk_measure({name!r})\ndef w(p):\n    {body}\n"


def list_added_measures(*plugins):
    with load_plugins(plugins).activate():
        return list(RISK_MEASURES)[len(BUILT_INS) :]


@pytest.mark.parametrize("source", ["mine.py", Path("mine.py"), "mine", "package.inner"])
def test_a_plugin_applies_to_each_call_that_names_it_and_to_no_other(write_files, source):
    write_files({"mine.py": build_source(), "package/inner.py": build_source()})
    for _ in range(2):
        assert list_added_measures(source) == ["mine"]
        assert list_added_measures() == []


def test_an_installed_module_registers_for_each_call_that_imports_it(write_files, monkeypatch):
    write_files({"site-packages/lab_measures.py": build_source(), "mine.py": "import lab_measures"})
    monkeypatch.syspath_prepend("site-packages")
    assert dependencies.is_installed(str(Path("site-packages/lab_measures.py").absolute()))
    actual = [list_added_measures(*names) for names in (["lab_measures"], [], ["mine.py"])]
    del sys.modules["lab_measures"]
    assert actual == [["mine"], [], ["mine"]]


@pytest.mark.parametrize("value", ["lab_plugin", "lab_function:register"])
def test_an_entry_point_applies_to_every_call(write_files, monkeypatch, value):
    function = "def register():\n    import crowdsafe\n"
    write_files({
        "lib/lab_plugin.py": build_source(),
        "lib/lab_function.py": f"{function}    crowdsafe.register_risk_measure('mine')(abs)",
        "lib/lab-1.dist-info/METADATA": "Name: lab\nVersion: 1\n",
        "lib/lab-1.dist-info/entry_points.txt": f"[crowdsafe.plugins]\nlab = {value}\n",
        "lab_plugin.py": "raise SystemExit('the working directory must not shadow the package')",
    })  # fmt: skip
    monkeypatch.syspath_prepend("lib")
    assert [list_added_measures(), list_added_measures()] == [["mine"], ["mine"]]
    assert crowdsafe.list().plugins == {"lab": "risk measure mine"}


def test_concurrent_calls_see_only_their_own_plugins(write_files):
    write_files({"a.py": build_source("a"), "b.py": build_source("b")})
    barrier = threading.Barrier(3, timeout=30)

    def list_measures(plugins):
        with load_plugins(plugins).activate():
            barrier.wait()
            names = list(RISK_MEASURES)
            barrier.wait()
        return names[len(BUILT_INS) :]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(list_measures, ["a.py", "b.py", ()])) == [["a"], ["b"], []]


def test_one_file_given_twice_is_imported_once(write_files):
    write_files({"mine.py": build_source()})
    assert list_added_measures("mine.py", "./mine.py") == ["mine"]


def test_a_policy_file_registers_nothing(write_files):
    write_files({"mine.py": build_source() + "act = lambda o: o['robot'][:, :2] * 0"})
    crowdsafe.evaluate("circle-5", "mine.py:act", episodes=2)
    assert list_added_measures() == []


def test_a_second_registration_in_a_script_replaces_the_first(write_files):
    crowdsafe.register_risk_measure("mine")(lambda p: p)
    crowdsafe.register_risk_measure("mine")(lambda p: p**2)
    assert RISK_MEASURES["mine"](None)([0, 1]) == 0.75


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n1 / 0", r"mine.py: importing it raised ZeroDivisionError.*line 2"),
        ("raise SystemExit(0)", "mine.py: importing it raised SystemExit"),
        ("def (", "mine.py: importing it raised SyntaxError"),
        (build_source("cvar"), "mine.py.*risk measure named 'cvar' already exists"),
        (build_source("median"), "mine.py.*'return_median' already exists"),
        (build_source() * 2, "mine.py.*'mine' already exists"),
        (build_source("other"), "other.py and mine.py both register the risk measure 'other'"),
    ],
)
def test_a_faulty_plugin_is_named(write_files, text, expected):
    write_files({"mine.py": text, "other.py": build_source("other")})
    with pytest.raises(InputError, match=expected):
        load_plugins(["other.py", "mine.py"])
    assert list(RISK_MEASURES) == BUILT_INS


@pytest.mark.parametrize("source", ["absent.py", "absent", "a/b", "json.absent", 3])
def test_a_missing_plugin_is_named(write_files, source):
    with pytest.raises(InputError, match=f"{source}"):
        load_plugins([source])


def test_a_plugin_that_ends_the_process_is_named(write_files):
    write_files({"mine.py": "import os\nos._exit(0)"})
    command = [sys.executable, "-m", "crowdsafe", "list", "--plugin", "mine.py"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "(mine.py, line 2)" in process.stderr


def test_list_prints_only_json_when_a_plugin_prints(write_files, cli):
    write_files({"mine.py": build_source() + "print('noise')"})
    listing = json.loads(cli("list", "--plugin", "mine.py", "--json").stdout)
    assert listing["plugins"] == {"mine.py": "risk measure mine"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("evaluate", "Absent-v0", "orca"),
        ("evaluate", "circle-5", "orca", "--set", "crowd.model=absent"),
        ("train", "ppo", "--set", "objective=absent"),
    ],
)
def test_an_unknown_name_suggests_a_plugin(cli, arguments):
    assert "--plugin" in cli(*arguments).stderr


@pytest.mark.parametrize("subcommand", [crowdsafe.evaluate, crowdsafe.explain])
def test_summary_has_the_hash_of_the_file(write_files, subcommand):
    write_files({"mine.py": build_source()})
    summary = subcommand("circle-5", "straight", episodes=2, plugins="mine.py").summary
    assert summary["plugins"] == {"mine.py": hashlib.sha256(build_source().encode()).hexdigest()}


@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("helper.py", "import helper"),
        ("tools/deferred.py", "def call():\n    from tools import deferred"),
        ("zones.csv", "SEND = ['zones.csv']"),
        ("zones.csv", "open('zones.csv').close()"),
        ("data/zones.json", "def call():\n    return DIRECTORY / 'data' / 'zones.json'"),
    ],
)
def test_hash_changes_with_each_file_of_a_plugin(write_files, name, statement):
    hashes = []
    for text in ("1", "1", "2"):
        write_files({"mine.py": statement, name: text})
        hashes.append(load_plugins("mine.py").hashes)
    assert hashes[0] == hashes[1] != hashes[2]


def test_hash_covers_a_module_that_the_script_has_imported(write_files, monkeypatch):
    write_files({"mine.py": "import shared_helper", "shared_helper.py": "1"})
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("shared_helper")
    before = load_plugins("mine.py").hashes
    write_files({"shared_helper.py": "2"})
    after = load_plugins("mine.py").hashes
    del sys.modules["shared_helper"]
    assert before != after


def test_hash_of_a_script_component_depends_on_code_and_values_but_not_on_lines(write_files):
    def compute_hash(prefix, body):
        exec(prefix + build_source(body=body), {"__name__": "__main__"})
        return get_active_plugins().hashes["risk measure mine"]

    original = compute_hash("POWER = 2\n", "return p**POWER")
    assert compute_hash("\n\nPOWER = 2\n", "return p**POWER") == original
    assert compute_hash("POWER = 3\n", "return p**POWER") != original
    assert compute_hash("POWER = 2\n", "return p**POWER * p") != original


def test_an_interrupted_run_resumes_only_with_the_same_plugin(write_files, monkeypatch):
    def run_evaluation(body):
        write_files({"mine.py": build_source(body=body)})
        return crowdsafe.explain("circle-5", "straight", episodes=2, plugins="mine.py", out="out")

    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(crowdsafe.Explanation, "_write", raise_interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_evaluation("return p")
    with pytest.raises(InputError, match="differs in its plugins"):
        run_evaluation("return p**2")


def test_an_unpickled_set_runs_no_code_until_it_is_activated(write_files):
    write_files({"mine.py": build_source()})
    content = pickle.dumps(load_plugins("mine.py"))
    write_files({"mine.py": "open('imported', 'w').close()"})
    plugins = pickle.loads(content)
    assert not Path("imported").exists()
    with pytest.raises(InputError, match=r"mine\.py differs"), plugins.activate():
        pass
