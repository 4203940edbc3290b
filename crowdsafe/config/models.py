"""The base model of settings tables, and the conversion of pydantic errors to `InputError`."""

from collections.abc import Iterator
from typing import Annotated, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from crowdsafe.config.settings import LayeredSettings
from crowdsafe.errors import format_suggestion


class ConfigModel(BaseModel):
    """An immutable settings table that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


def _convert_integral_float(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Real = Annotated[float, Field(strict=True)]
Integer = Annotated[int, Field(strict=True), BeforeValidator(_convert_integral_float)]
Boolean = Annotated[bool, Field(strict=True)]
CaseInsensitive = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)


def find_nested_models(annotation: object) -> Iterator[type[ConfigModel]]:
    """Yield every `ConfigModel` subclass that occurs in the type `annotation`."""
    if isinstance(annotation, type) and issubclass(annotation, ConfigModel):
        yield annotation
    for argument in get_args(annotation):
        yield from find_nested_models(argument)


def list_keys(schema: type[ConfigModel], prefix: str = "") -> Iterator[str]:
    """Yield every dotted key of `schema`, including its tables, each preceded by `prefix`."""
    for name, field in schema.model_fields.items():
        yield prefix + name
        for model in find_nested_models(field.annotation):
            yield from list_keys(model, f"{prefix}{name}.")


def _format_key_suggestion(path: list[str], schema: type[ConfigModel]) -> str:
    """Return a sentence that suggests valid keys in place of the unknown key `path`."""
    keys = [key.split(".") for key in list_keys(schema)]
    siblings = [key[-1] for key in keys if key[:-1] == path[:-1]]
    same_name_keys = [".".join(key) for key in keys if key[-1] == path[-1]]
    if same_name_keys:
        return f"Did you mean {' or '.join(same_name_keys)}?"
    return format_suggestion(path[-1], siblings + ([] if path[:-1] else ["extends"]))


def validate_settings[T: ConfigModel](schema: type[T], settings: LayeredSettings) -> T:
    """Return `settings` as an instance of `schema`.

    Raises:
        InputError: A key is unknown, missing or invalid. The message names the first such key and
            the file that set it.
    """
    try:
        return schema.model_validate(settings.tree)
    except ValidationError as validation_error:
        # A misspelled key also causes a "missing" error, so unknown keys are reported first.
        error = min(validation_error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    location = list(error["loc"])
    if location and isinstance(location[-1], int) and error["type"] != "model_type":
        location.pop()  # Report the whole range or point, not one of its elements.
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    if error["type"] == "extra_forbidden":
        names = [part for part in location if isinstance(part, str)]
        problem = f"no such key. {_format_key_suggestion(names, schema)}"
    elif error["type"] == "missing":
        problem = "is missing. Add it."
    elif error["type"] == "model_type":
        problem = f"should be a table of keys, not {error['input']!r}."
    elif cause := error.get("ctx", {}).get("error"):
        problem = str(cause)
    else:
        problem = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}."
    raise settings.make_error(key, problem)
