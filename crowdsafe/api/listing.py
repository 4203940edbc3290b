"""`crowdsafe.list` and its result."""

from dataclasses import asdict, dataclass

from crowdsafe.files import read_toml
from crowdsafe.plugins.activation import PluginSources, load_plugins
from crowdsafe.policies.catalog import list_builtin_agents
from crowdsafe.scenario.catalog import list_builtin_scenarios, list_builtin_suites


@dataclass(frozen=True, repr=False)
class Listing:
    """The result of `list`.

    Attributes:
        scenarios: The description of each built-in scenario, by name.
        suites: The description of each built-in suite, by name.
        agents: The description of each built-in agent, by name.
        plugins: What each plug-in registers, by its name.
    """

    scenarios: dict[str, str]
    suites: dict[str, str]
    agents: dict[str, str]
    plugins: dict[str, str]

    def __repr__(self) -> str:
        width = max(map(len, self.scenarios | self.agents))
        sections = []
        for heading, descriptions in asdict(self).items():
            lines = [f"  {name:{width}}  {text}" for name, text in descriptions.items()]
            if lines:
                sections.append("\n".join([heading.title(), *lines]))
        return "\n\n".join(sections)


def list(*, plugins: PluginSources = ()) -> Listing:
    """List the built-in scenarios, suites and agents, and the plug-ins.

    Args:
        plugins: Python files or modules to import, and to list after the installed plug-ins.

    Returns:
        Their names, each with a one-line description.
    """
    scenarios, suites = (
        {name: read_toml(path)["description"] for name, path in paths.items()}
        for paths in (list_builtin_scenarios(), list_builtin_suites())
    )
    registrations = load_plugins(plugins).list_registrations()
    summaries = {name: ", ".join(items) or "nothing" for name, items in registrations.items()}
    return Listing(scenarios, suites, list_builtin_agents(), summaries)
