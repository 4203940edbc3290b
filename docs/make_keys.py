"""Write keys.md and scenario.schema.json, from the schemas of scenarios and recipes."""

import json
from collections.abc import Iterator
from pathlib import Path

from crowdsafe.config.extends import FORMAT
from crowdsafe.config.models import ConfigModel, find_nested_models
from crowdsafe.config.settings import format_value, to_toml_types
from crowdsafe.scenario.schema.scenario import CrowdScenario, TaskScenario
from crowdsafe.training.recipe import Recipe


def generate_table_rows(schema: type[ConfigModel], prefix: str = "") -> Iterator[str]:
    """Yield a Markdown table row for each key of `schema`, with `prefix` before its name."""
    for name, field in schema.model_fields.items():
        if nested_model := next(find_nested_models(field.annotation), None):
            yield from generate_table_rows(
                nested_model, f"{prefix}{name}{'[]' * (field.default == ())}."
            )
            continue
        default = field.default
        if isinstance(default, tuple) and len(default) == 2 and default[0] == default[1]:
            default = default[0]
        if field.is_required():
            default_text = "required"
        elif default in (None, "", ()):
            default_text = ""
        else:
            default_text = f"`{format_value(to_toml_types(default))}`"
        yield f"| `{prefix}{name}` | {default_text} | {' '.join(field.description.split())} |"


def build_page() -> str:
    """Return the text of keys.md."""
    crowd_rows = list(generate_table_rows(CrowdScenario))
    sections = {
        "Crowd scenarios": crowd_rows,
        "Tasks, which also take `name`, `description`, `disturb` and the risk `metrics`": [
            row for row in generate_table_rows(TaskScenario) if row not in crowd_rows
        ],
        "Recipes, with their defaults in a crowd": list(generate_table_rows(Recipe)),
    }
    parts = ["# Keys\n\nLengths are metres and times are seconds. `make docs` writes this page."]
    for title, lines in sections.items():
        table = "\n".join(["| key | default | meaning |", "|---|---|---|", *lines])
        parts += [f"## {title}", table]
    return "\n\n".join(parts) + "\n"


def build_json_schema() -> str:
    """Return the text of scenario.schema.json, for editors.

    No top-level key is required, since a file may extend another.
    """
    schema, task_schema = CrowdScenario.model_json_schema(), TaskScenario.model_json_schema()
    schema["$defs"] = task_schema["$defs"] | schema["$defs"]
    schema["properties"] |= {
        "task": task_schema["properties"]["task"],
        "extends": {"type": "string", "description": "A built-in name, or a path from this file."},
        "format": {"enum": list(range(1, FORMAT + 1))},
    }
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("keys.md").write_text(build_page(), "utf-8")
    Path(__file__).with_name("scenario.schema.json").write_text(build_json_schema(), "utf-8")
