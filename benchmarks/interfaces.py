"""Small and large jobs through the command line, Python and Gymnasium."""

import argparse
import cProfile
import itertools
import math
import pstats
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import gymnasium
from simulator import ENV_ID, measure_single_env_rate, measure_vector_env_rate
from timing import (
    measure_command,
    measure_interleaved,
    measure_python_process,
    print_table,
    write_recording,
)

import crowdsafe
from crowdsafe.config.settings import format_value
from crowdsafe.types import JsonDict

SLOW_POLICY = """
import crowdsafe
def compute_action(observation):
    return 0, min(sum(n * n for n in range({})), 1)
act = crowdsafe.per_episode(lambda: compute_action)
"""
_output_indices = itertools.count()


class Job(NamedTuple):
    """One job, which either interface can run. Its `out` is only a suffix."""

    arguments: str
    options: JsonDict

    def _resolve_options(self, directory: str) -> JsonDict:
        unique_output = {"out": f"{directory}/{next(_output_indices)}{self.options.get('out')}"}
        return self.options | (unique_output if "out" in self.options else {})

    def time_python_call(self, directory: str) -> str:
        subcommand, *arguments = self.arguments.split()
        start_time = perf_counter()
        repr(getattr(crowdsafe, subcommand)(*arguments, **self._resolve_options(directory)))
        return f"{perf_counter() - start_time:.2f} s"

    def time_command(self, directory: str) -> str:
        flags = []
        for name, value in self._resolve_options(directory).items():
            if isinstance(value, dict):
                text_range = slice(1, -1) if name == "vary" else slice(None)
                value = [f"{key}={format_value(item)[text_range]}" for key, item in value.items()]
            values = value if isinstance(value, list) else [value]
            flags += [f"--{name.replace('_', '-')}={item}" for item in values]
        return ", ".join(measure_command(*self.arguments.split(), *flags))


def make_job(arguments: str, **options: object) -> Job:
    return Job(arguments, options)


def write_slow_policy(directory: str, iteration_count: int) -> str:
    (path := Path(directory, f"slow{iteration_count}.py")).write_text(
        SLOW_POLICY.format(iteration_count)
    )
    return f"{path}:act"


def make_plaza_overrides(pedestrian_count: int) -> JsonDict:
    return {
        "crowd.count": pedestrian_count,
        "crowd.width": round(math.sqrt(7 * pedestrian_count), 1),
    }


def build_jobs(directory: str) -> dict[str, Callable[[int], Job]]:
    """Return each job, by label, as a function of a scale factor of 1 or 10."""
    count_range, lidar = {"crowd.count": [3, 17]}, {"sensing.lidar.beams": 90}
    requirements = ["success_rate>0.9"]
    short_run = {"scenario": "square-10", "metrics.episodes": 1000, "validation.episodes": 200}
    return {
        "`evaluate` orca, 10,000 episodes of 3 to 17 people": lambda scale: make_job(
            "evaluate square-10 orca", episodes=10_000 * scale, set=count_range
        ),
        "`evaluate` orca, 500 episodes of 33 people": lambda scale: make_job(
            "evaluate plaza orca", episodes=500, set=make_plaza_overrides(33 * scale)
        ),
        "`evaluate` cppo, 3,000 episodes": lambda scale: make_job(
            "evaluate plaza cppo", episodes=3000 * scale, set=make_plaza_overrides(14)
        ),
        "`evaluate` mpc among walls, 500 episodes": lambda scale: make_job(
            "evaluate crossing mpc", episodes=500 * scale
        ),
        "`evaluate` orca with a lidar, 1,000 episodes": lambda scale: make_job(
            "evaluate doorway orca", episodes=1000 * scale, set=lidar
        ),
        "`evaluate` orca in a recording of 10 minutes": lambda scale: make_job(
            "evaluate circle-5 orca", episodes=3000, set=write_recording(directory, 1200 * scale)
        ),
        "`evaluate` a policy in plain Python, 300 episodes": lambda scale: make_job(
            f"evaluate plaza {write_slow_policy(directory, 500)}", episodes=300 * scale
        ),
        "`evaluate` walker2d-ppo, 4 episodes": lambda scale: make_job(
            "evaluate walker2d walker2d-ppo", episodes=4 * scale
        ),
        "`evaluate` with its report, 10,000 episodes": lambda scale: make_job(
            "evaluate plaza orca straight", episodes=10_000 * scale, out=""
        ),
        "`sweep` of 4 points": lambda scale: make_job(
            "sweep plaza orca",
            episodes=2000,
            vary={"crowd.speed": [0.5 + index / (4 * scale) for index in range(4 * scale)]},
        ),
        "`certify` a collision rate under 1 in 300": lambda scale: make_job(
            "certify circle-5 orca",
            require=[*requirements, f"collision_rate<{1 / (300 * scale):f}"],
            set={"robot.visible": True},
        ),
        "`explain` a collision among 12 people": lambda scale: make_job(
            "explain plaza straight", episodes=100, set=make_plaza_overrides(12 * scale)
        ),
        "`render` a clip, at 6 frames a second": lambda scale: make_job(
            "render crossing mpc", fps=6 * scale, out=".mp4"
        ),
        "`show` 12 people": lambda scale: make_job(
            "show plaza", set=make_plaza_overrides(12 * scale), out=".png"
        ),
        "`train` for 50,000 steps": lambda scale: make_job(
            "train ppo", set=short_run | {"steps": 50_000 * scale}, out=""
        ),
    }


def iter_command_rows(directory: str) -> Iterator[list[str]]:
    for label, job in build_jobs(directory).items():
        small, large = job(1), job(10)
        small.time_python_call(directory)  # imports and compiles
        yield [
            label,
            *(item.time_command(directory) for item in (small, large)),
            *(item.time_python_call(directory) for item in (small, large)),
        ]
    export = make_job("export cppo", out=".onnx")
    yield ["`export`", export.time_command(directory), "", export.time_python_call(directory), ""]


def iter_gymnasium_rows(directory: str) -> Iterator[list[str]]:
    crowds = {
        "3 to 17 people": ("square-10", {"crowd.count": [3, 17]}),
        "33 people": ("plaza", make_plaza_overrides(33)),
        "crossing": ("crossing", {}),
        "lobby, with its lidar": ("lobby", {}),
        "a recording": ("circle-5", write_recording(directory, 1200)),
    }
    for label, (name, overrides) in crowds.items():
        envs = gymnasium.make_vec(ENV_ID, 1024, scenario=name, set=overrides)
        envs.reset(seed=0)
        single = gymnasium.make(ENV_ID, scenario=name, set=overrides)
        rates = measure_interleaved(
            partial(measure_single_env_rate, single, 2000),
            partial(measure_vector_env_rate, envs),
            rounds=1,
        )
        yield [label, *(f"{rate:,.0f}" for rate in rates)]


def iter_startup_rows(directory: str) -> Iterator[list[str]]:
    commands = {
        "`import numpy, numba, pandas`": ["-c", "import numpy, numba, pandas"],
        **{
            f"`crowdsafe {label}`": ["-m", "crowdsafe", *label.split()]
            for label in ("--help", "list", "evaluate circle-10 cppo --episodes 1000")
        },
    }
    times = measure_interleaved(
        *(
            lambda arguments=arguments: measure_python_process(*arguments)[0]
            for arguments in commands.values()
        )
    )
    for label, seconds in zip(commands, times, strict=True):
        yield [label, f"{seconds:.2f} s", f"{seconds / times[0]:.1f}×"]
    cold_seconds = measure_python_process(*[*commands.values()][-1], NUMBA_CACHE_DIR=directory)[0]
    yield ["the same, with a cold cache", f"{cold_seconds:.0f} s", ""]


def iter_scaling_rows(directory: str) -> Iterator[list[str]]:
    million_episodes = "evaluate", "circle-10", "orca", "--episodes", "1000000"
    yield ["a million episodes of orca on circle-10", ", ".join(measure_command(*million_episodes))]
    crowdsafe.evaluate("circle-10", "orca", episodes=10)
    with cProfile.Profile() as profile:
        crowdsafe.evaluate("circle-10", "orca", episodes=200_000)
    timings = pstats.Stats(profile)
    # A kernel's time is attributed to the Python function that calls it.
    callers = {("step.py", "launch_stages"), ("orca.py", "act")}
    kernel_seconds = sum(
        cumulative
        for (path, _, name), (*_, cumulative, _) in timings.stats.items()
        if (Path(path).name, name) in callers
    )
    yield [
        "time outside the simulator and agent, in 200,000",
        f"{1 - kernel_seconds / timings.total_tt:.0%}",
    ]
    network = "evaluate", "plaza", "cppo", "--episodes", "50000"
    yield [
        "50,000 episodes of cppo on plaza, one core",
        measure_command(*network, NUMBA_NUM_THREADS="1")[0],
    ]
    slow = "evaluate", "circle-5", write_slow_policy(directory, 20_000), "--episodes", "3000"
    one_worker_seconds, two_worker_seconds = (
        measure_python_process("-m", "crowdsafe", *slow, "--workers", count)[0] for count in "12"
    )
    yield [
        "a slow policy, with one worker and two",
        f"{one_worker_seconds:.1f} s, {two_worker_seconds:.1f} s: "
        f"{one_worker_seconds / two_worker_seconds:.2f}×",
    ]


TABLES = {
    "subcommands": (["job", "command line", "× 10", "Python, warm", "× 10"], iter_command_rows),
    "gymnasium": (["steps a second", "one world", "1,024 worlds"], iter_gymnasium_rows),
    "start-up": (["command", "time", "against the imports"], iter_startup_rows),
    "scale": (["run", "result"], iter_scaling_rows),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES, help=", ".join(TABLES))
    for table in parser.parse_args().tables:
        with tempfile.TemporaryDirectory() as directory:
            print_table(table, TABLES[table][0], TABLES[table][1](directory))
