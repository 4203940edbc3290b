import copy
import pickle
import subprocess
import sys
import tomllib

import numba
import numpy as np
import pytest

import crowdsafe
from crowdsafe import InputError, register_pedestrian_model
from crowdsafe.plugins.registry import DIRECT_REGISTRATIONS
from crowdsafe.sim.backend.jit import notify_on_first_compile
from crowdsafe.sim.pedestrians.plugin_compiler import _compile_model
from crowdsafe.sim.simulator import Simulator

WALKER = {"start": [5, 0], "goal": [5, 9]}


def follow_route(pedestrian, neighbors, time_step):
    return pedestrian.preferred_velocity


def compute_repulsion(offset):
    return offset / (offset[0] ** 2 + offset[1] ** 2)


def repel_neighbors(pedestrian, neighbors, time_step):
    if len(neighbors.radii) == 0:
        return 0, 0.5
    velocity = pedestrian.preferred_velocity
    for position in neighbors.positions:
        velocity += compute_repulsion(pedestrian.position - position)
    return velocity


def echo_arguments(pedestrian, neighbors, time_step):
    vx = neighbors.radii[0] + neighbors.velocities[0, 1] + pedestrian.velocity[0] + time_step
    vy = pedestrian.goal[0] % 10 + pedestrian.position[0] % 10 + pedestrian.radius
    return vx / pedestrian.max_speed, (vy + neighbors.positions[0, 0] % 10) / 100


def make_constant_model(vx):
    return lambda pedestrian, neighbors, time_step: (vx, 0.0)


@pytest.fixture(autouse=True)
def register_models():
    original = DIRECT_REGISTRATIONS.copy()
    for function in (follow_route, repel_neighbors, echo_arguments):
        register_pedestrian_model(function.__name__)(function)
    yield
    DIRECT_REGISTRATIONS.clear()
    DIRECT_REGISTRATIONS.update(original)


@pytest.fixture
def step_crowd(make_scenario, make_simulator):
    """Return the positions and velocities of the pedestrians after `steps`, each (n, 2)."""

    def run_steps(*people, steps=1, **overrides):
        simulator, _ = make_simulator(make_scenario(*people, **overrides))
        for _ in range(steps):
            simulator.step(np.zeros((1, 2)))
        return [simulator.bodies[name][0, : len(people), :, 0] for name in ("position", "velocity")]

    return run_steps


def test_models_of_one_crowd_each_move_their_own_pedestrian(step_crowd):
    people = [
        {"start": [5, 0], "goal": [5, 9]},
        {"start": [7, 0], "goal": [7, 9], "model": "repel_neighbors", "speed": 2},
        {"start": [30, 0], "goal": [39, 0], "model": "orca"},
        {"start": [60, 0], "goal": [69, 0], "model": "social_force"},
        {"start": [90, 0], "model": "repel_neighbors"},
    ]
    _, velocities = step_crowd(*people, crowd__model="follow_route")
    repelled = np.array([0.5, 2]) * 2 / np.hypot(0.5, 2)  # limited to 2 m/s
    assert velocities == pytest.approx(np.array([[0, 1], repelled, [1, 0], [0.5, 0], [0, 0.5]]))


@pytest.mark.parametrize("east", [0, 500_000])
def test_model_receives_its_state_and_nearest_neighbor_in_scenario_coordinates(step_crowd, east):
    subject = {"start": [east + 2, 0], "goal": [east + 3, 9], "velocity": [0.5, 0], "speed": 2}
    people = [
        subject | {"model": "echo_arguments"},
        {"start": [east + 8, 0]},
        {"start": [east + 4, 0], "velocity": [0, 0.1], "radius": 0.4},
    ]
    robot = {"robot__start": [east + 1, -4], "robot__goal": [east + 1, 4]}
    _, velocities = step_crowd(*people, **robot)
    assert velocities[0] == pytest.approx([(0.4 + 0.1 + 0.5 + 0.25) / 2, (3 + 2 + 0.3 + 4) / 100])


@pytest.mark.parametrize(("notices", "expected"), [(True, [0.5, 0]), (False, [0, 0.5])])
def test_robot_is_a_neighbor_only_if_noticed(step_crowd, notices, expected):
    person = {"start": [2, -4], "model": "repel_neighbors", "notices": notices}
    assert step_crowd(person)[1][0] == pytest.approx(expected)


def test_maximum_speed_and_walls_limit_the_result(step_crowd):
    register_pedestrian_model("east")(make_constant_model(1e300))
    person = WALKER | {"model": "east"}
    assert step_crowd(person)[1][0] == pytest.approx([1, 0])
    positions, _ = step_crowd(person, steps=40, floor__walls=[[[7, -20], [7, 20]]])
    assert 6.5 < positions[0, 0] <= 7 - 0.05 - 0.3


def test_model_that_is_registered_again_uses_its_new_constants(step_crowd):
    for vx in (0.25, 0.75):
        register_pedestrian_model("east")(make_constant_model(vx))
        assert step_crowd(WALKER | {"model": "east"})[1][0].tolist() == [vx, 0]


def test_episodes_do_not_depend_on_batch_size_or_threads(make_simulator):
    scenario = crowdsafe.load_scenario("circle-10", {"crowd.model": "repel_neighbors"})
    positions = []
    for num_worlds, threads in [(1, 1), (7, 1), (100, 2)]:
        simulator, _ = make_simulator(scenario, num_worlds, threads=threads)
        for _ in range(10):
            simulator.step(np.zeros((num_worlds, 2)))
        positions.append(simulator.bodies["position"][0, :, :, 0].tolist())
    assert positions[0] == positions[1] == positions[2]


def test_copied_and_unpickled_environments_continue_without_the_registration():
    envs = crowdsafe.make_vec("circle-5", 2, {"crowd.model": "repel_neighbors"})
    envs.reset(seed=0)
    DIRECT_REGISTRATIONS.clear()
    program = (
        "import pickle, sys; envs = pickle.load(sys.stdin.buffer);"
        "print(envs.step([[0, 1]] * 2)[0]['people'].tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(envs))
    copied, expected = (
        batch.step([[0, 1]] * 2)[0]["people"].tolist() for batch in (copy.deepcopy(envs), envs)
    )
    assert copied == expected
    assert output.decode().strip() == str(expected)


def test_counterexample_keeps_the_model(make_scenario):
    person = {"start": [0, 2], "goal": [0, -9], "model": "follow_route"}
    explanation = crowdsafe.explain(make_scenario(WALKER, person), "straight", progress=False)
    [kept] = tomllib.loads(explanation.smallest)["crowd"]["people"]
    assert kept["model"] == "follow_route"


def return_nan_when_moving(pedestrian, neighbors, time_step):
    pedestrian.velocity[1] -= 0.5
    return 0.0, np.nan if pedestrian.velocity[1] > 0 else 1.0


def read_missing_neighbor(pedestrian, neighbors, time_step):
    return neighbors.radii[0], 0.0


def raise_error(pedestrian, neighbors, time_step):
    raise ValueError("too close")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (return_nan_when_moving, r"step 2, pedestrian 0: it returned \[0.0, nan\]"),
        (read_missing_neighbor, r"step 1, .* raised IndexError: .*test_plugin_models.py, line"),
        (raise_error, "step 1, .* raised ValueError: too close"),
    ],
)
def test_failing_model_is_named_with_the_episode(make_scenario, function, message):
    register_pedestrian_model("faulty")(function)
    simulator = Simulator(make_scenario(WALKER | {"model": "faulty"}), 2)
    simulator.reset(np.array([1]), [41])
    with pytest.raises(InputError, match=f"Pedestrian model 'faulty', episode 41, {message}"):
        for _ in range(2):
            simulator.step(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("p.speed, 0", "model.py, line 3: Numba cannot compile it: Unknown attribute 'speed'"),
        ("np.linalg.norm(n.positions, axis=1)", "model.py, line 3: .* function norm"),
        ("undefined, 0", "model.py, line 3: .* 'undefined' is not defined"),
        ("1.0", "model.py, line 3: it must return two numbers"),
        ("np.random.random(), 0", "draws random numbers"),
    ],
)
def test_unsupported_code_gets_a_short_error(make_scenario, tmp_path, expression, message):
    path, namespace = tmp_path / "model.py", {"np": np}
    path.write_text(f"def model(p, n, t):\n    t += 1\n    return {expression}\n")
    exec(compile(path.read_text(), path, "exec"), namespace)
    register_pedestrian_model("faulty")(namespace["model"])
    with pytest.raises(InputError, match=f"Pedestrian model 'faulty'.* {message}") as error:
        Simulator(make_scenario(WALKER | {"model": "faulty"}), 1)
    assert len(str(error.value)) < 320


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("orca", follow_route, "already exists"),
        ("recorded", follow_route, "already exists"),
        ("My Model", follow_route, "lower-case"),
        (follow_route, None, "name is <function"),
        ("mine", compute_repulsion, r"parameters \(pedestrian, neighbors, time_step\)"),
    ],
)
def test_invalid_registration_is_refused(name, function, message):
    with pytest.raises(InputError, match=message):
        register_pedestrian_model(name)(function)


def test_scenario_cannot_name_a_function_to_import():
    with pytest.raises(InputError, match=r"no pedestrian model 'model.py:step'.*--plugin"):
        crowdsafe.load_scenario("circle-5", {"crowd.model": "model.py:step"})


def test_results_from_workers_equal_local_ones():
    options = {"episodes": 20, "set": {"crowd.model": "repel_neighbors"}}
    expected = crowdsafe.evaluate("circle-5", "straight", **options).episodes
    assert crowdsafe.evaluate("circle-5", "straight", workers=2, **options).episodes.equals(
        expected
    )


def test_compile_notification_is_for_kernels_and_not_for_models():
    def kernel():
        return 1

    kernel.__module__, notifications = "crowdsafe.sim.example", []
    with notify_on_first_compile(lambda: notifications.append("compiling")):
        _compile_model("constant", numba.njit(make_constant_model(0.4321)))
        assert notifications == []
        numba.njit(kernel)()
    assert notifications == ["compiling"]
