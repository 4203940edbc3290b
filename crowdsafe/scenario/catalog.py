"""The built-in scenarios and suites."""

from pathlib import Path

from pydantic import Field

from crowdsafe.config.extends import FORMAT
from crowdsafe.config.models import ConfigModel, Integer, validate_settings
from crowdsafe.config.settings import LayeredSettings
from crowdsafe.files import check_format, get_data_directory, read_toml, resolve_user_path


def list_builtin_scenarios() -> dict[str, Path]:
    """Return the path of each built-in scenario by name, in alphabetical order."""
    return {path.stem: path for path in sorted(get_data_directory("scenarios").glob("*.toml"))}


def list_builtin_suites() -> dict[str, Path]:
    """Return the path of each built-in suite by name, in alphabetical order."""
    paths = get_data_directory("scenarios").glob("suites/*.toml")
    return {path.stem: path for path in sorted(paths)}


class SuiteConfig(ConfigModel):
    """A suite file. `scenarios` holds built-in names, or paths relative to that file."""

    format: Integer = FORMAT
    description: str = ""
    scenarios: tuple[str, ...] = Field(min_length=1, max_length=100)


def _read_suite(source: object) -> tuple[SuiteConfig, Path] | None:
    """Return the suite that `source` names and its path, or None if it is not a suite."""
    if not isinstance(source, str | Path):
        return None
    path = list_builtin_suites().get(str(source).lower(), resolve_user_path(source))
    if path.suffix.lower() != ".toml" or not path.is_file():
        return None
    settings = LayeredSettings(str(source))
    settings.add_layer(read_toml(path), str(source))
    if "scenarios" not in settings.tree:
        return None
    suite = validate_settings(SuiteConfig, settings)
    check_format(suite.format, FORMAT, path)
    names = [name.removesuffix(".toml") for name in suite.scenarios]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise settings.make_error("scenarios", f"lists {duplicate} twice. Remove or rename one.")
    return suite, path


def read_suite_format(source: object) -> int:
    """Return the format of the suite `source`, or the current format if it is not a suite."""
    return loaded[0].format if (loaded := _read_suite(source)) else FORMAT


def load_suite_members(source: object) -> dict[str, str | Path] | None:
    """Return each member's built-in name or path by label, or None if `source` is not a suite."""
    if not (loaded := _read_suite(source)):
        return None
    suite, path = loaded
    return {
        name.removesuffix(".toml"): name
        if name.lower() in list_builtin_scenarios()
        else path.parent / resolve_user_path(name)
        for name in suite.scenarios
    }
