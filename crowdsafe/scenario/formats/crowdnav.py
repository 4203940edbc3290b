"""Translate CrowdNav's `env.config` to scenario keys."""

import configparser
import math
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from crowdsafe.errors import InputError
from crowdsafe.files import read_text
from crowdsafe.scenario.schema.mixed_layout import REFERENCE_COUNT
from crowdsafe.types import JsonDict, JsonValue

SUFFIXES = (".config", ".ini", ".cfg")

_LAYOUTS = ("circle_crossing", "square_crossing", "mixed")
# CrowdNav's defaults. A tuple lists the allowed values, with the default first.
_DEFAULTS: dict[str, JsonDict] = {
    "env": {
        "time_limit": 25,
        "time_step": 0.25,
        "val_size": 100,
        "test_size": 500,
        "randomize_attributes": False,
    },
    "reward": {
        "success_reward": 1,
        "collision_penalty": -0.25,
        "discomfort_dist": 0.2,
        "discomfort_penalty_factor": 0.5,
    },
    "sim": {
        "train_val_sim": "circle_crossing",
        "test_sim": _LAYOUTS,
        "square_width": 10,
        "circle_radius": 4,
        "human_num": 5,
    },
    "humans": {
        "visible": True,
        "policy": ("orca",),
        "radius": 0.3,
        "v_pref": 1,
        "sensor": ("coordinates",),
    },
    "robot": {
        "visible": False,
        "policy": "none",
        "radius": 0.3,
        "v_pref": 1,
        "sensor": ("coordinates",),
    },
}
# The scenario keys that take an env.config value unchanged.
_COPIED_KEYS = {
    "world.time_limit": "[env] time_limit",
    "world.time_step": "[env] time_step",
    "metrics.episodes": "[env] test_size",
    "reward.success": "[reward] success_reward",
    "reward.discomfort": "[reward] discomfort_penalty_factor",
    "reward.discomfort_distance": "[reward] discomfort_dist",
    "crowd.clearance": "[reward] discomfort_dist",
    "crowd.robot_clearance": "[reward] discomfort_dist",
    "crowd.count": "[sim] human_num",
    "crowd.radius": "[humans] radius",
    "crowd.speed": "[humans] v_pref",
    "robot.visible": "[robot] visible",
    "robot.radius": "[robot] radius",
    "robot.max_speed": "[robot] v_pref",
}
# The env.config name of each scenario key, for error messages.
SPELLINGS = {
    **_COPIED_KEYS,
    "reward.collision": "[reward] collision_penalty",
    "robot.start": "[sim] circle_radius",
    "crowd.width": "[sim] circle_radius or square_width",
    "crowd.square_width": "[sim] square_width",
    "crowd.standing_speed": "[humans] v_pref",
    "crowd.standing_radius": "[humans] radius",
}


def read_env_config(path: Path) -> JsonDict:
    """Return the `env.config` at `path` as values by dotted scenario key.

    Raises:
        InputError: The file has a section, key or value that the original CrowdNav lacks.
    """
    config = _read_values(path)
    if not config["[humans] visible"]:
        raise InputError(f"{path}: [humans] visible: false is not supported. Write true.")
    if (penalty := config["[reward] collision_penalty"]) > 0:
        raise InputError(
            f"{path}: [reward] collision_penalty: CrowdNav adds this to the reward, so "
            f"{penalty:g} would reward a collision. Write {-penalty:g}."
        )
    radius = config["[sim] circle_radius"]
    layout = config["[sim] test_sim"].removesuffix("_crossing")
    layer = {key: config[config_key] for key, config_key in _COPIED_KEYS.items()} | {
        "world.rules": "crowdnav",
        "robot.start": [0, -radius],
        "robot.goal": [0, radius],
        "crowd.layout": layout,
        "crowd.width": config["[sim] square_width"] if layout == "square" else 2 * radius,
        "reward.progress": 0,
        "reward.time": 0,
        "reward.collision": abs(penalty),
    }
    if config["[env] randomize_attributes"]:
        layer |= {"crowd.speed": [0.5, 1.5], "crowd.radius": [0.3, 0.5]}
    if layout == "mixed":
        layer["crowd.square_width"] = config["[sim] square_width"]
        if config["[env] randomize_attributes"]:
            layer["crowd.standing_speed"] = config["[humans] v_pref"]
            layer["crowd.standing_radius"] = config["[humans] radius"]
        layer["crowd.count"] = REFERENCE_COUNT  # CrowdNav draws the count, whatever human_num is.
    return layer


def _read_values(path: Path) -> JsonDict:
    """Return every value by its name, "[section] key", with defaults for absent keys."""
    parser = configparser.ConfigParser(
        inline_comment_prefixes=("#", ";"), interpolation=None, default_section=""
    )
    try:
        # Indented keys would otherwise be read as a continuation of the previous value.
        parser.read_file((line.strip() for line in read_text(path).lower().split("\n")), path.name)
    except configparser.Error as error:
        raise InputError(f"{path}: not a CrowdNav config: {' '.join(str(error).split())}") from None
    if not parser.sections():
        raise InputError(f"{path}: has no sections. A CrowdNav env.config starts with [env].")
    values = {
        f"[{section}] {key}": default[0] if isinstance(default, tuple) else default
        for section, defaults in _DEFAULTS.items()
        for key, default in defaults.items()
    }
    _check_names(parser, path)
    for section in parser.sections():
        for key, text in parser[section].items():
            name = f"[{section}] {key}"
            values[name] = _parse_value(
                text.strip("\"'"), _DEFAULTS[section][key], f"{path}: {name}"
            )
    return values


def _check_names(parser: configparser.ConfigParser, path: Path) -> None:
    """Raise one error that lists every section and key that the original CrowdNav lacks."""
    problems = []
    for section in parser.sections():
        if section not in _DEFAULTS:
            keys = f" (with {', '.join(parser[section])})" if parser[section] else ""
            hint = _format_unset_suggestion(section, _DEFAULTS, parser)
            problems.append(f"[{section}]{keys}: no such section.{hint}")
            continue
        for key in parser[section]:
            if key not in _DEFAULTS[section]:
                hint = _format_unset_suggestion(key, _DEFAULTS[section], parser[section])
                problems.append(f"[{section}] {key}: no such key.{hint}")
    if problems:
        raise InputError(
            f"{path}: {' '.join(problems)} Removing {'them' if len(problems) > 1 else 'it'} runs "
            "the original CrowdNav's rules, without a fork's changes."
        )


def _format_unset_suggestion(
    name: str, valid_names: Iterable[str], set_names: Iterable[str]
) -> str:
    """Return a hint if `name` is a likely misspelling of a valid name that the file omits."""
    matches = get_close_matches(name, set(valid_names) - set(set_names), n=1, cutoff=0.75)
    return f" Did you mean {matches[0]}?" if matches else ""


def _parse_value(text: str, default: JsonValue, source: str) -> JsonValue:
    """Parse `text` as the type of `default`. `source` starts any error message."""
    if isinstance(default, str):
        return text
    if isinstance(default, tuple):
        if text not in default:
            raise InputError(f"{source}: should be {' or '.join(default)}, not {text!r}.")
        return text
    if isinstance(default, bool):
        if text not in configparser.ConfigParser.BOOLEAN_STATES:
            raise InputError(f"{source}: should be true or false, not {text!r}.")
        return configparser.ConfigParser.BOOLEAN_STATES[text]
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise InputError(f"{source}: should be a number such as {default}, not {text!r}.")
