"""`crowdsafe.show` and its result."""

from dataclasses import dataclass
from pathlib import Path

from crowdsafe.api.command import as_command
from crowdsafe.api.render import STILL_SUFFIXES, choose_output_file
from crowdsafe.config.settings import Overrides
from crowdsafe.errors import escape_control_characters, validate_integer
from crowdsafe.files import create_new_file
from crowdsafe.plugins.activation import PluginSources
from crowdsafe.rendering.figures import save_figure
from crowdsafe.rendering.preview import plot_scenario
from crowdsafe.scenario.loading import ScenarioSource, load_scenario
from crowdsafe.scenario.schema.scenario import MAX_EPISODES
from crowdsafe.sim.navigation.map_builder import build_world_map, compute_route_length
from crowdsafe.sim.rng import MAX_SEED


@dataclass(frozen=True, repr=False)
class Preview:
    """The result of `show`. A notebook displays it if it is a PNG.

    Attributes:
        path: The file that was written.
        facts: Sentences on the route length, the walls and the recorded crowd, where they apply.
    """

    path: Path
    facts: list[str]

    def __repr__(self) -> str:
        lines = [f"Wrote {self.path}", *self.facts]
        return "\n  ".join(map(escape_control_characters, lines))

    def _repr_png_(self) -> bytes | None:
        return self.path.read_bytes() if self.path.suffix.lower() == ".png" else None


@as_command
def show(
    scenario: ScenarioSource,
    episode: int = 0,
    seed: int = 0,
    set: Overrides = None,
    out: str | Path | None = None,
    *,
    plugins: PluginSources = (),
) -> Preview:
    """Validate a crowd scenario, and draw its walls, regions, people and route at time 0.

    Args:
        scenario: A crowd scenario: a built-in name, a file or a loaded scenario.
        episode: The index of the test episode to draw.
        seed: The seed of the test episodes.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        out: A new .png, .pdf or .svg file. The default is a .png file in `videos/`.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The path of the file, and facts about the scenario.

    Raises:
        InputError: If the scenario is not a crowd, an argument is invalid, or `out` exists or can't
            be written.
    """
    scenario = load_scenario(scenario, set).require_crowd("Use render to see it.")
    path = choose_output_file(out, scenario.name, episode, STILL_SUFFIXES)
    seed = validate_integer("--seed", seed, 0, MAX_SEED)
    episode = validate_integer("--episode", episode, 0, MAX_EPISODES - 1)
    figure = plot_scenario(scenario, seed, episode)
    with create_new_file(path) as temporary_path:
        save_figure(figure, temporary_path, path.suffix[1:].lower())
    facts = []
    if not scenario.robot.random_square:
        facts.append(f"The robot's shortest route is {compute_route_length(scenario):.1f} m.")
    if scenario.has_walls:
        facts.append(f"The floor has {len(build_world_map(scenario).edges):,} wall segments.")
    if scenario.crowd.model == "recorded":
        from crowdsafe.scenario.datasets import load_track_dataset

        facts.append(f"The recording has {load_track_dataset(scenario).describe()}.")
    return Preview(path, facts)
