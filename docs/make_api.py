"""Write api.md, the Python API reference, from the package's docstrings."""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import docstring_parser

import crowdsafe

# The classes that the public functions return, or pass to users' code.
RELATED_CLASSES = (
    "crowdsafe.api.agents:Agent",
    "crowdsafe.stats.intervals:Estimate",
    "crowdsafe.report.tables:ResultTable",
    "crowdsafe.policies.base:PolicySpec",
    "crowdsafe.policies.base:CrowdPolicySpec",
    "crowdsafe.training.rewards:Transition",
)


def join_lines(text: str | None) -> str:
    """Return `text` on one line."""
    return " ".join((text or "").split())


def format_signature(function: object) -> str:
    """Return the parameter list of `function`, without annotations."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def iter_paragraphs(name: str, value: object) -> Iterator[str]:
    """Yield the Markdown paragraphs that document the function or class `value`."""
    docstring = docstring_parser.parse(inspect.getdoc(value), docstring_parser.Style.GOOGLE)
    yield f"### `{name}`"
    if not inspect.isclass(value):
        yield f"`{name}{format_signature(value)}`"
    yield from filter(None, [docstring.short_description, docstring.long_description])
    entries = {entry.arg_name: join_lines(entry.description) for entry in docstring.params}
    for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
        is_property = isinstance(member, property | cached_property)
        if not member_name.startswith("_") and (is_property or inspect.isfunction(member)):
            label = member_name if is_property else member_name + format_signature(member)
            entries[label] = join_lines(inspect.getdoc(member).partition("\n\n")[0])
    if entries:
        yield "\n".join(f"- `{label}`: {description}" for label, description in entries.items())
    if docstring.returns:
        yield f"**Returns:** {join_lines(docstring.returns.description)}"
    for error in docstring.raises:
        yield f"**Raises** `{error.type_name}`: {join_lines(error.description)}"


def build_page() -> str:
    """Return the text of api.md."""
    public = {f"crowdsafe.{name}": getattr(crowdsafe, name) for name in dir(crowdsafe)}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    sections = {
        "Functions": {name: value for name, value in public.items() if inspect.isfunction(value)},
        "Classes": classes
        | {path.partition(":")[2]: resolve_name(path) for path in RELATED_CLASSES},
    }
    paragraphs = ["# Python API", "`make docs` writes this page from the docstrings."]
    for title, members in sections.items():
        paragraphs.append(f"## {title}")
        for name, value in members.items():
            paragraphs += iter_paragraphs(name, value)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_page(), "utf-8")
