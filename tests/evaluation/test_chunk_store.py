from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from crowdsafe import evaluate, per_episode
from crowdsafe.evaluation import runner
from crowdsafe.evaluation.chunk_store import ChunkStore
from crowdsafe.evaluation.chunks import EpisodeChunk

# The speed in the data file applies from episode 20, after the episodes that resuming verifies.
POLICY = """
import os, pathlib, crowdsafe, numpy as np
DIRECTORY = pathlib.Path(__file__).parent
DATA = DIRECTORY.parent / "data"
def load():
    {loader}
{setup}
def make_policy(rng):
    episode = rng.bit_generator.seed_seq.entropy[1]
    with open(DIRECTORY / "episodes.log", "a") as log:
        print(episode, file=log)
    speed = float(load()) if episode >= 20 else 1
    return lambda observation: (0, speed)
act = crowdsafe.per_episode(make_policy)
"""


def write_onnx(path, speed):
    weights = numpy_helper.from_array(np.full(300, speed, np.float32), "weights")
    output = helper.make_tensor_value_info("speed", TensorProto.FLOAT, [300])
    node = helper.make_node("Identity", ["weights"], ["speed"])
    graph = helper.make_graph([node], "graph", [], [output], [weights])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    path.with_name("external").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="external")


FORMATS = {
    "data/speed.txt": (
        lambda path, speed: path.write_text(f"{speed:.2f}"),
        "return (DATA / 'speed.txt').read_text()",
    ),
    "data/speed.npy": (np.save, "return np.load(DATA / 'speed.npy')"),
    "data/speed.safetensors": (
        lambda path, speed: save_file({"speed": np.array([speed])}, path),
        "from safetensors.numpy import load_file as f; "
        "return f(DATA / 'speed.safetensors')['speed'][0]",
    ),
    "data/speed.onnx": (
        write_onnx,
        "import onnxruntime as o; "
        "return o.InferenceSession(os.path.join(DATA, 'speed.onnx')).run(None, {})[0][0]",
    ),
    "policy/late_helper.py": (
        lambda path, speed: path.write_text(f"SPEED = {speed:.2f}"),
        "import late_helper; return late_helper.SPEED",
    ),
}


@pytest.fixture
def run_evaluation(tmp_path, monkeypatch):
    """Evaluate into `out`, and either stop after every episode is stored or return the rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("crowdsafe.api.results.Results._write", lambda *_: None)
    Path("data").mkdir()
    Path("policy").mkdir()

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def run(is_interrupted=False, agent="policy/p.py:act", **options):
        options |= {
            "episodes": 24,
            "out": "out",
            "set": {"robot.goal": [0, -3], "world.time_limit": 1},
        }
        if not is_interrupted:
            return evaluate("circle-5", agent, **options).episodes
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(runner, "_build_policy_run", raise_interrupt)
            evaluate("circle-5", agent, **options)
        Path("policy/episodes.log").unlink()
        return None

    return run


def write_policy(name, setup=""):
    write_data, loader = FORMATS[name]
    Path("policy/p.py").write_text(POLICY.format(loader=loader, setup=setup))
    write_data(Path(name), 0.5)
    return lambda speed: write_data(Path(name), speed)


def get_last_rerun_episode():
    return max(map(int, Path("policy/episodes.log").read_text().split()))


@pytest.mark.parametrize("setup", ["", "SPEED = load(); load = lambda: SPEED"])
@pytest.mark.parametrize("name", FORMATS)
def test_editing_a_data_file_discards_stored_episodes(run_evaluation, name, setup):
    write_speed = write_policy(name, setup)
    run_evaluation(is_interrupted=True)
    write_speed(0.25)
    assert run_evaluation().speed.tolist() == [1] * 20 + [0.25] * 4


@pytest.mark.parametrize("name", FORMATS)
def test_a_run_resumes_if_its_inputs_have_the_same_content(run_evaluation, name):
    write_speed = write_policy(name)
    Path("policy/notes.txt").write_text("before")
    run_evaluation(is_interrupted=True)
    write_speed(0.5)
    Path("policy/notes.txt").write_text("after")
    assert run_evaluation().speed.tolist() == [1] * 20 + [0.5] * 4
    assert get_last_rerun_episode() == 15


def test_a_new_file_that_the_policy_loads_discards_stored_episodes(run_evaluation):
    write_policy("data/speed.npy", "SPEED = np.load(max(DATA.iterdir())); load = lambda: SPEED")
    run_evaluation(is_interrupted=True)
    np.save("data/update.npy", 0.25)
    assert run_evaluation().speed.iloc[-1] == 0.25


def test_a_file_that_only_a_worker_read_is_checked(run_evaluation):
    write_speed = write_policy("data/speed.txt")
    run_evaluation(is_interrupted=True, workers=2)
    write_speed(0.25)
    assert run_evaluation().speed.iloc[-1] == 0.25


def test_episodes_from_a_cluster_resume(run_evaluation):
    log_directory = Path("policy").resolve()
    write_policy(
        "data/speed.txt",
        f"SEND = ['../data/speed.txt']; DIRECTORY = pathlib.Path('{log_directory}')",
    )
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp", **options) as cluster:
        run_evaluation(is_interrupted=True, cluster=cluster.scheduler_address)
    assert run_evaluation().speed.iloc[-1] == 0.5
    assert get_last_rerun_episode() == 15


@pytest.mark.parametrize("convert", [float, np.array, torch.tensor])
@pytest.mark.parametrize(("speed", "last_rerun_episode"), [(0.5, 15), (0.25, 23)])
def test_an_object_resumes_only_with_the_same_weights(
    run_evaluation, convert, speed, last_rerun_episode
):
    class Factory:
        def __init__(self, speed):
            self.weights = {"speed": convert(speed)}

        def __call__(self, rng):
            episode = rng.bit_generator.seed_seq.entropy[1]
            with Path("policy/episodes.log").open("a") as log:
                print(episode, file=log)
            return lambda _: (0, float(self.weights["speed"]) if episode >= 20 else 1)

    run_evaluation(is_interrupted=True, agent=per_episode(Factory(0.5)))
    assert run_evaluation(agent=per_episode(Factory(speed))).speed.iloc[-1] == speed
    assert get_last_rerun_episode() == last_rerun_episode


@given(st.sets(st.integers(0, 9)), st.integers(1, 60))
def test_missing_ranges_cover_exactly_the_unfinished_episodes(finished_blocks, count):
    rows_by_start = {5 * block: np.zeros(5) for block in finished_blocks}
    store = ChunkStore(EpisodeChunk(None, "a", None, 0, range(50)), None, None, rows_by_start)
    missing = [episode for gap in store.list_missing_ranges(count) for episode in gap]
    stop = max([min(count, 50), *rows_by_start])
    assert missing == [episode for episode in range(stop) if episode // 5 not in finished_blocks]
