"""`crowdsafe.export`: write a trained agent as ONNX."""

from pathlib import Path

from crowdsafe.api.command import as_command
from crowdsafe.errors import InputError, require_extra
from crowdsafe.evaluation.tasks import make_task
from crowdsafe.files import check_new_file, create_new_file, parse_output_path
from crowdsafe.plugins.activation import PluginSources
from crowdsafe.policies.loading import load_policy
from crowdsafe.policies.networks.features import CrowdFeatures
from crowdsafe.policies.networks.network import NetworkPolicy
from crowdsafe.scenario.loading import load_crowd_scenario, load_scenario_from_dict
from crowdsafe.sim.sensors.observation import get_observation_shapes


@as_command
def export(agent: str | Path, out: str | Path, *, plugins: PluginSources = ()) -> Path:
    """Write a trained network as an ONNX graph that includes its feature extraction.

    The graph has an input for each key of the observation, and the output `action`.

    Args:
        agent: A shipped agent or an agent directory, with the built-in network.
        out: The `.onnx` file to create. It must not exist.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The path of the new file.
    """
    path = check_new_file(parse_output_path(out), [".onnx"])
    policy = load_policy(agent)
    if not isinstance(policy, NetworkPolicy) or not policy.trained_on:
        raise InputError(
            f"{agent}: is not a built-in network. Give a trained agent, such as ppo. "
            "An agent with a network.module already has policy.onnx in its directory."
        )
    for extra in ("train", "onnx"):
        require_extra(extra, "Exporting")
    import torch

    from crowdsafe.training.export import export_onnx

    if isinstance(features := policy.network.features, CrowdFeatures):
        # The graph takes any number of people, so only the presence of walls matters.
        scenario = load_crowd_scenario("corridor" if features.surroundings else "plaza")
        shapes = get_observation_shapes(scenario)
    else:
        shapes = make_task(load_scenario_from_dict(policy.trained_on), 1, 0).spec.observation_shapes
    with create_new_file(path) as temporary_path:
        export_onnx(policy.network.build_function(torch), shapes, temporary_path, "velocity")
    return path
