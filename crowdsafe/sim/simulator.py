"""The Python interface to a batch of simulated worlds."""

import copy
import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from crowdsafe.errors import InputError
from crowdsafe.files import get_file_signature
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.scenario.validation.checks import describe_overcrowding, find_time_limit_problem
from crowdsafe.sim import types
from crowdsafe.sim.backend.jit import get_thread_count
from crowdsafe.sim.backend.simd import SIMD_WIDTH
from crowdsafe.sim.model import build_explicit_pedestrians, build_model, select_kernels
from crowdsafe.sim.navigation.map_builder import build_world_map, compute_route_length
from crowdsafe.sim.pedestrians.neighbor_search import MIN_BODIES_FOR_GRID, NEIGHBOR_GRID
from crowdsafe.sim.reset import count_feasible_layouts
from crowdsafe.sim.rng import MT19937_WORDS, make_stream_key
from crowdsafe.sim.sensors.observation import (
    Observation,
    ObservationBuffers,
    count_pedestrian_slots,
    get_observation_shapes,
)
from crowdsafe.sim.sensors.pipeline import allocate_sensor_buffers
from crowdsafe.sim.step import OBSERVE, RESET, STEP, launch_stages
from crowdsafe.sim.types import Batch, allocate_aligned

if TYPE_CHECKING:
    from crowdsafe.sim.pedestrians.plugin_compiler import PluginModels

# A crowd fits if at least MIN_FEASIBLE_LAYOUTS of up to MAX_LAYOUT_ATTEMPTS layouts succeed.
MIN_FEASIBLE_LAYOUTS, MAX_LAYOUT_ATTEMPTS = 5, 200
MIN_BODIES_PER_THREAD = 512  # With fewer, starting a thread takes longer than it saves.
MAX_BODIES = 50_000_000

_NO_ACTIONS = np.zeros((0, 2), np.float32)


def choose_thread_count(num_worlds: int, body_count: int, max_threads: int | None = None) -> int:
    """Return the thread count, at most `max_threads`, for worlds of `body_count` bodies each."""
    blocks = -(-num_worlds // SIMD_WIDTH)
    workload_limit = min(blocks, num_worlds * body_count // MIN_BODIES_PER_THREAD)
    if workload_limit <= 1:  # `get_thread_count` would initialize the threading layer.
        return 1
    return min(workload_limit, get_thread_count(), max_threads or workload_limit)


def _allocate_batch(scenario: CrowdScenario, num_worlds: int, max_threads: int | None) -> Batch:
    """Return the arrays for `num_worlds` idle worlds of `scenario`."""
    blocks, body_count = -(-num_worlds // SIMD_WIDTH), count_pedestrian_slots(scenario) + 1
    if num_worlds * body_count > MAX_BODIES:
        raise InputError(
            f"{num_worlds:,} worlds of {body_count - 1:,} people exceeds the limit of "
            f"{MAX_BODIES:,} bodies at once. Use a smaller batch."
        )
    threads = choose_thread_count(num_worlds, body_count, max_threads)
    line_count = types.count_orca_line_slots(scenario.crowd.orca.neighbours, scenario.has_walls)
    grid_rows = body_count + 1 if body_count >= MIN_BODIES_FOR_GRID else 1
    disc_groups = body_count // SIMD_WIDTH + 1
    batch = Batch(
        models=build_model(scenario),
        explicit_pedestrians=build_explicit_pedestrians(scenario),
        bodies=allocate_aligned((blocks, body_count), types.BODY),
        episode_states=allocate_aligned((blocks,), types.EPISODE_STATE),
        schedules=np.zeros(blocks, types.SCHEDULE),
        neighbors=allocate_aligned((threads, line_count), types.NEIGHBOR),
        occupied_discs=allocate_aligned((threads, disc_groups), types.OCCUPIED_DISCS),
        grids=allocate_aligned((threads, grid_rows), NEIGHBOR_GRID),
        legacy_rng_states=np.zeros((threads, MT19937_WORDS + 1), np.int64),
        plugin_calls=np.zeros((threads, 1), types.PLUGIN_CALL),
    )
    batch.episode_states["outcome"] = types.IDLE
    batch.schedules["episode"] = batch.schedules["next_episode"] = -1
    batch.grids["distance_squared"] = types.FAR
    return batch


@functools.lru_cache(maxsize=256)
def _validate_feasibility(scenario: CrowdScenario, _file_signature: object) -> None:
    """Raise `InputError` if the crowd rarely fits, or the route is too long for the time limit.

    The test uses a constant seed, so it has the same result in every run.
    """
    if scenario.has_walls and (
        error := find_time_limit_problem(scenario, compute_route_length(scenario))
    ):
        raise InputError(f"{scenario.name}: world.time_limit: {error}")
    batch, key = _allocate_batch(scenario, 1, 1), make_stream_key(0, "test")
    variant, limit = select_kernels(batch.models)[0], MIN_FEASIBLE_LAYOUTS
    world_map = variant and build_world_map(scenario)
    # In a larger crowd an attempt takes longer, and its result varies less.
    attempts = MAX_LAYOUT_ATTEMPTS * 100 // batch.bodies.size
    attempts = min(max(attempts, 2 * limit), MAX_LAYOUT_ATTEMPTS)
    if count_feasible_layouts(batch, world_map, variant, key, attempts, limit) < limit:  # type: ignore[arg-type]
        raise InputError(f"{scenario.name}: crowd.count: {describe_overcrowding(scenario.crowd)}")


class Simulator:
    """A batch of worlds of one scenario. A world is idle until an episode is started in it.

    Args:
        scenario: The scenario of every world.
        size: The number of worlds.
        seed: With `stream` and an episode's index, it determines the episode.
        stream: "training", "validation" or "test".
        threads: The maximum number of threads. By default, Numba's.

    Attributes:
        model: The result of `build_model`.
        variant: The kernel variant; see `select_kernels`.
        bodies: `BODY` records of shape (blocks, pedestrian slots + 1). The robot is last.
        episode_states: `EPISODE_STATE` records of shape (blocks,).
        schedules: `SCHEDULE` records of shape (blocks,).
    """

    def __init__(
        self,
        scenario: CrowdScenario,
        size: int,
        seed: int = 0,
        stream: str = "test",
        threads: int | None = None,
    ) -> None:
        _validate_feasibility(scenario, get_file_signature(*scenario.files))
        self.scenario, self.num_worlds = scenario, size
        self._batch = batch = _allocate_batch(scenario, size, threads)
        self._plugin_models: PluginModels | None = None
        if scenario.crowd.plugin_models:  # Importing Numba's compiler takes 0.25 s.
            from crowdsafe.sim.pedestrians import plugin_compiler

            self._plugin_models = plugin_compiler.PluginModels(scenario)
            self._plugin_models.link(batch)
        self.model, self.bodies = batch.models, batch.bodies
        self.episode_states, self.schedules = batch.episode_states, batch.schedules
        self.reseed(np.arange(size), seed, stream)
        self._thread_count = len(batch.neighbors)
        self.variant, self._has_sensors = self._kernels = select_kernels(self.model)
        self._world_map = self.variant and build_world_map(scenario)

        shapes = get_observation_shapes(scenario)
        self._shapes = [(key, (size, *shape)) for key, shape in shapes.items()]
        # The sensor stages update these arrays. Without those stages, they only supply the types.
        rows = size if self._has_sensors else 0
        self._outputs = {key: np.zeros((rows, *shape), np.float32) for key, shape in shapes.items()}
        self._buffers = tuple(self._outputs[key] for key in ObservationBuffers._fields)
        sensors = allocate_sensor_buffers(scenario, self._outputs) if self._has_sensors else None
        self._arguments = int(size), batch, self._world_map, self.variant, sensors

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._plugin_models:  # Their addresses are valid in one process only.
            self._plugin_models.link(self._batch)

    def copy(self) -> Simulator:
        """Return an independent copy, which shares only the immutable world map."""
        return copy.deepcopy(self, {id(self._world_map): self._world_map})

    def reseed(self, indices: np.ndarray, seed: int, stream: str) -> None:
        """Make the worlds at `indices` take their random numbers from `seed` and `stream`."""
        lanes = np.divmod(indices, SIMD_WIDTH)
        self.schedules["stream_key"][lanes] = make_stream_key(seed, stream)
        self.schedules["fixed_case_count"][lanes] = self.scenario.rules.fixed_case_count * (
            stream == "test"
        )

    def schedule_reset(self, indices: np.ndarray, episodes: ArrayLike) -> None:
        """Make the worlds at `indices` start `episodes` at the next `RESET`. −1 cancels that."""
        self.schedules["next_episode"][np.divmod(indices, SIMD_WIDTH)] = episodes

    def run(self, stages: int, actions: np.ndarray = _NO_ACTIONS) -> Observation:
        """Run `stages`, a bitwise OR of `STEP`, `RESET` and `OBSERVE`, in one compiled call.

        `STEP` needs `actions` of shape (num_worlds, 2), from `validate_actions`. With `OBSERVE`,
        return new arrays with a row for each world; a finished world repeats its last observation.
        Otherwise return an empty dict.
        """
        observation, buffers = {}, self._buffers
        if stages & OBSERVE and not self._has_sensors:
            observation = {key: np.empty(shape, np.float32) for key, shape in self._shapes}
            buffers = tuple(observation.values())
        actions = np.ascontiguousarray(actions, np.float32)
        arguments = stages, *self._arguments, actions, buffers
        launch_stages(self._kernels, self._thread_count, arguments)
        if self._plugin_models:
            self._plugin_models.check_calls(self._batch)
        if stages & OBSERVE and self._has_sensors:
            return {key: output.copy() for key, output in self._outputs.items()}
        return observation

    def reset(self, indices: np.ndarray, episodes: ArrayLike) -> Observation:
        """Start `episodes` in the worlds at `indices`, and return the observation of all worlds."""
        self.schedule_reset(indices, episodes)
        return self.run(RESET | OBSERVE)

    def step(self, actions: np.ndarray) -> None:
        """Apply `actions`, of shape (num_worlds, 2), to the running worlds only."""
        self.run(STEP, actions)

    def get_episode_state(self, field: str) -> np.ndarray:
        """Return a copy of the scalar `field` of `EPISODE_STATE`, with shape (num_worlds,)."""
        return self.episode_states[field].flatten()[: self.num_worlds]

    def get_episode_indices(self) -> np.ndarray:
        """Return each world's current episode, or −1 if it is idle: shape (num_worlds,)."""
        return self.schedules["episode"].flatten()[: self.num_worlds]

    def get_queued_episodes(self) -> np.ndarray:
        """Return the episode that each world starts at the next `RESET`, or −1: (num_worlds,)."""
        return self.schedules["next_episode"].flatten()[: self.num_worlds]
