"""The names and descriptions of the built-in agents, available without loading any of them."""

from pathlib import Path

from crowdsafe.errors import InputError
from crowdsafe.files import get_data_directory, read_toml

WEIGHTS_FILENAME, RECIPE_FILENAME, CARD_FILENAME = "weights.safetensors", "recipe.toml", "README.md"
BASELINE_DESCRIPTIONS = {
    "straight": "Drives at max speed toward the goal, ignoring people",
    "orca": "Avoids people by ORCA, as they avoid one another",
    "mpc": "Plans ahead, predicting that people keep their velocity",
}


def list_shipped_agents() -> dict[str, Path]:
    """Return the directory of each trained agent that ships with crowdsafe, by name."""
    recipe_paths = sorted(get_data_directory("agents").glob(f"*/{RECIPE_FILENAME}"))
    return {path.parent.name: path.parent for path in recipe_paths}


def list_builtin_agents() -> dict[str, str]:
    """Return a one-line description of each baseline and shipped agent, by name."""
    return BASELINE_DESCRIPTIONS | {
        name: read_toml(directory / RECIPE_FILENAME)["description"]
        for name, directory in list_shipped_agents().items()
    }


def check_unambiguous(name: str, directory: Path = Path()) -> None:
    """Raise `InputError` if `name` is both a built-in agent and a user's agent in `directory`."""
    is_builtin = name.lower() in {*BASELINE_DESCRIPTIONS, *list_shipped_agents()}
    is_shadowed = is_builtin and (directory / name / WEIGHTS_FILENAME).exists()
    if is_shadowed and directory.resolve() != get_data_directory("agents").resolve():
        raise InputError(
            f"{name}: is both a built-in agent and a directory here. Give ./{name} for the "
            "directory, or rename it to use the built-in agent."
        )
