"""Parsing the agents that a user names, and loading their policies.

A *source* is what one policy is loaded from: a reference, a `Path` or a Python object.
A *reference* is a source as text, such as `orca`, `runs/a`, `policy.onnx` or `file.py:act`.
It can end with keyword arguments: see `AgentReference`.
To support another kind of reference, add a loader to `REFERENCE_LOADERS`.
"""

import glob
import inspect
import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeIs

from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.files import format_reference, hash_files, resolve_user_path
from crowdsafe.plugins.dependencies import is_installed, list_onnx_files
from crowdsafe.plugins.monitoring import CallMonitor, UserCodeError, convert_exceptions
from crowdsafe.plugins.user_code import clear_import_cache, import_object
from crowdsafe.policies import catalog
from crowdsafe.policies.adapters.callable import CallablePolicy, get_callable_owner
from crowdsafe.policies.adapters.onnx import OnnxPolicy
from crowdsafe.policies.adapters.per_episode import PerEpisodeFactory, PerEpisodePolicy
from crowdsafe.policies.adapters.sb3 import Sb3Policy, is_sb3_model, load_sb3_model
from crowdsafe.policies.arguments import apply_arguments, parse_numeric_arguments
from crowdsafe.policies.base import Policy
from crowdsafe.policies.baselines.mpc import MPC_PARAMETERS, MpcPolicy
from crowdsafe.policies.baselines.orca import ORCA_PARAMETERS, OrcaPolicy
from crowdsafe.policies.baselines.straight import StraightPolicy
from crowdsafe.policies.reference import SB3_PREFIX, AgentReference
from crowdsafe.policies.serialization import ONNX_FILENAME, load_stored_policy
from crowdsafe.policies.wrappers.user_code import UserCodePolicy

MAX_AGENTS = 100
_BASELINES = {"straight": StraightPolicy, "orca": OrcaPolicy, "mpc": MpcPolicy}
BASELINE_PARAMETERS = {"straight": {}, "orca": ORCA_PARAMETERS, "mpc": MPC_PARAMETERS}


@dataclass(frozen=True)
class PolicyEntry:
    """One agent, which becomes one row of results.

    Attributes:
        name: The agent's name in results.
        sources: What `load_policy` loads, in any process. Several are training seeds of one recipe.
        reference: The agent as a command-line argument, or None for a Python object.
    """

    name: str
    sources: tuple[object, ...]
    reference: str | None = None


@dataclass(frozen=True)
class PickledSource:
    """A pickled source. `load_policy` unpickles `content` itself, because that runs user code."""

    content: bytes


class LoadedEntry:
    """An `entry` of one source, and its `policy`. As an agent, it stands for that source."""

    def __init__(self, entry: PolicyEntry) -> None:
        self.entry, self.policy = entry, load_policy(entry.sources[0], entry.name)

    def get_source(self) -> object:
        """Return the source, or raise `InputError` if its files no longer hold `policy`."""
        source, name = self.entry.sources[0], self.entry.name
        if self.policy.sha256 and load_policy(source, name).sha256 != self.policy.sha256:
            raise InputError(f"Agent {name}: {source} changed after load_agent. Load it again.")
        return source


class _TrainingResult(Protocol):
    name: str
    folders: tuple[Path, ...]


def parse_policy_entries(agents: Iterable[object]) -> list[PolicyEntry]:
    """Return an entry for each agent, and start a run that imports user code again.

    Args:
        agents: Each is a reference, `NAME=reference`, a path, a callable, the result of `train`,
            a list of agents, or a dict of sources by name.

    Raises:
        InputError: The number of agents is not 1 to `MAX_AGENTS`, or two have the same name.
    """
    clear_import_cache()
    entries = list(_iterate_entries(agents))
    if not 1 <= len(entries) <= MAX_AGENTS:
        raise InputError(f"Give 1 to {MAX_AGENTS} agents, not {len(entries)}: see crowdsafe list.")
    names = [entry.name for entry in entries]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two agents are called {name}. Rename one, as in second={name}.")
    return entries


def _iterate_entries(agents: Iterable[object]) -> Iterator[PolicyEntry]:
    for agent in agents:
        if isinstance(agent, Mapping):
            yield from (_build_entry(str(name), source) for name, source in agent.items())
        elif isinstance(agent, list | tuple):
            yield from _iterate_entries(agent)
        elif isinstance(agent, Path):
            yield _build_entry(str(agent), agent)
        elif isinstance(agent, str):
            yield _parse_entry(agent)
        elif isinstance(agent, LoadedEntry):
            yield _build_entry(agent.entry.name, agent)
        elif _is_training_result(agent):
            yield _build_entry(agent.name, agent)
        else:
            function = agent.factory if isinstance(agent, PerEpisodeFactory) else agent
            with convert_exceptions(f"{type(function).__name__}: reading its __name__"):
                name = getattr(function, "__name__", type(function).__name__)
            yield PolicyEntry(name, (agent,))


def _is_training_result(source: object) -> TypeIs[_TrainingResult]:
    """Return whether `train` returned `source`, without running a policy's `__getattr__`."""
    return inspect.getattr_static(source, "folders", None) is not None and not callable(source)


def _parse_entry(text: str) -> PolicyEntry:
    """Parse `[NAME=]reference`. Both parts can contain `=`, so an existing path takes priority."""
    for separator in [-1, *(index for index in range(1, len(text)) if text[index] == "=")]:
        reference = text[separator + 1 :]
        target = AgentReference.parse(reference).target
        if "=" not in target or Path(target.rpartition(":")[0] or target).exists():
            return _build_entry(text[:separator] if separator > 0 else text, reference)
    return PolicyEntry(text, (text,), text)


def _build_entry(name: str, agent: object) -> PolicyEntry:
    if isinstance(agent, str | Path):
        return PolicyEntry(name, _expand_wildcards(agent), format_reference(agent))
    if _is_training_result(agent) and len(agent.folders) > 1:
        return PolicyEntry(name, agent.folders, str(agent.folders[0].with_name("seed-*")))
    value = agent.folders if _is_training_result(agent) else agent
    items = value if isinstance(value, list | tuple) else [value]
    sources = tuple(item.get_source() if isinstance(item, LoadedEntry) else item for item in items)
    if len(sources) == 1 and isinstance(sources[0], str | Path):
        return PolicyEntry(name, sources, format_reference(sources[0]))
    return PolicyEntry(name, sources)


def _expand_wildcards(source: str | Path) -> tuple[str | Path, ...]:
    reference = AgentReference.parse(str(source))
    if isinstance(source, Path) or "*" not in (target := reference.target):
        return (source,)
    pattern, colon, name = target.rpartition(":") if ".py:" in target else (target, "", "")
    matches = sorted(glob.glob(str(resolve_user_path(pattern))))  # noqa: PTH207
    if not matches:
        raise InputError(f"{source}: nothing matches this pattern. Check the path.")
    suffix = colon + name + reference.argument_text
    return tuple(format_reference(Path(match)) + suffix for match in matches)


def load_policy(source: object, name: str | None = None) -> Policy:
    """Return the policy of `source`.

    Args:
        source: One of a `PolicyEntry`'s sources, or a `PickledSource`.
        name: The agent's name, for messages about exceptions in user code.
    """
    try:
        if isinstance(source, str | Path):
            return _load_reference(AgentReference.parse(format_reference(source)))
        return source if isinstance(source, Policy) else _load_object(source, name or "The agent")
    except UserCodeError as error:
        if name is None or name == source or str(error).startswith(f"{name}:"):
            raise
        raise InputError(f"Agent {name}: {error}") from error.__cause__


def _load_object(source: object, name: str) -> Policy:
    monitor = CallMonitor()
    with monitor.monitor_calls():
        with convert_exceptions(f"{name}: unpickling it on a worker"):
            agent = pickle.loads(source.content) if isinstance(source, PickledSource) else source
        with convert_exceptions(f"{name}: inspecting it"):
            _instrument_object(agent, monitor)
        return UserCodePolicy(_adapt_object(agent, name), monitor)


def _instrument_object(agent: object, monitor: CallMonitor) -> None:
    """Instrument the function, or the methods, of an agent that was given as an object."""
    owner = get_callable_owner(agent.factory if isinstance(agent, PerEpisodeFactory) else agent)
    for function in [owner, *vars(owner if inspect.isclass(owner) else type(owner)).values()]:
        if inspect.isfunction(function) and not is_installed(function.__code__.co_filename):
            monitor.instrument_code(function.__code__)


def _adapt_object(agent: object, name: str) -> Policy:
    with convert_exceptions(f"{name}: inspecting it"):
        if isinstance(agent, Policy):
            return agent
        if isinstance(agent, LoadedEntry):
            return agent.policy
        if isinstance(agent, PerEpisodeFactory):
            return PerEpisodePolicy(agent.factory)
        if is_sb3_model(agent):
            return Sb3Policy(agent, name)
        with convert_exceptions(f"{name}: creating it"):
            function = agent() if inspect.isclass(agent) else agent
        if callable(function):
            return CallablePolicy(function)
    raise InputError(f"{name:.80}: is not callable. Give a function of the observation.")


def _load_reference(reference: AgentReference) -> Policy:
    catalog.check_unambiguous(reference.target)
    for load in REFERENCE_LOADERS:
        if (policy := load(reference, resolve_user_path(reference.target))) is not None:
            reference.parse_arguments(policy.arguments)  # Rejects any that the loader did not use.
            return policy
    suggestion = format_suggestion(reference.target, catalog.list_builtin_agents())
    fix = f"{suggestion} Give your own as my_file.py:act."
    raise InputError(f"{reference}: no such agent or directory. {fix}")


def _load_builtin(reference: AgentReference, path: Path) -> Policy | None:
    if (name := reference.target.lower()) in _BASELINES:
        return _BASELINES[name](**parse_numeric_arguments(reference, BASELINE_PARAMETERS[name]))
    directory = catalog.list_shipped_agents().get(name)
    return load_stored_policy(directory) if directory else None


def _load_trained(reference: AgentReference, path: Path) -> Policy | None:
    return load_stored_policy(path) if path.is_dir() or path.suffix == ".safetensors" else None


def _load_sb3(reference: AgentReference, path: Path) -> Policy | None:
    if reference.target.lower().startswith(SB3_PREFIX):
        path, monitor = resolve_user_path(reference.target[len(SB3_PREFIX) :]), CallMonitor()
        with monitor.monitor_calls():
            policy = UserCodePolicy(_adapt_object(load_sb3_model(path), str(path)), monitor)
        policy.sha256 = hash_files(path)
        return policy
    if path.suffix.lower() == ".zip":
        raise InputError(
            f"{reference}: a Stable-Baselines3 model is a pickle, which runs code when it is "
            f"loaded. If you trust this one, give it as {SB3_PREFIX}{reference}."
        )
    return None


def _load_onnx(reference: AgentReference, path: Path) -> Policy | None:
    return OnnxPolicy(path) if path.suffix.lower() == ".onnx" else None


def _load_python(reference: AgentReference, path: Path) -> Policy | None:
    if ":" not in reference.target and not reference.target.lower().endswith(".py"):
        return None
    agent, code = import_object(reference.target)
    with code.scope.activate_scope():
        adapter = _adapt_object(apply_arguments(agent, reference), str(reference))
        policy = UserCodePolicy(adapter, code.scope.monitor, code.scope)
    policy.sha256, policy.arguments = code.sha256, reference.parse_arguments()
    return policy


# Tried in order. Each takes a reference and its resolved path, and returns None for other formats.
REFERENCE_LOADERS = _load_builtin, _load_trained, _load_sb3, _load_onnx, _load_python


def list_policy_files(source: object) -> dict[str, list[Path]]:
    """Return the files that a worker needs to load `source`, by the path that `source` names.

    Call it after `load_policy`. Built-in agents and Python objects need no files.
    """
    if not isinstance(source, str | Path):
        return {}
    reference = AgentReference.parse(format_reference(source)).target
    if reference.lower() in catalog.list_builtin_agents():
        return {}
    if reference.lower().startswith(SB3_PREFIX):
        reference = reference[len(SB3_PREFIX) :]
    if not (path := resolve_user_path(reference)).exists():
        return import_object(reference)[1].list_required_files() if ":" in reference else {}
    files = [path / catalog.WEIGHTS_FILENAME, path / ONNX_FILENAME] if path.is_dir() else [path]
    if path.suffix == ".safetensors":
        files.append(path.with_name(ONNX_FILENAME))
    files = [file for file in files if file.is_file()]
    models = [file for file in files if file.suffix.lower() == ".onnx"]
    return {reference: files + [file for model in models for file in list_onnx_files(model)]}
