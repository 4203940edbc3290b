"""The analysis of one episode as text, as JSON and as a scenario file."""

import json
from os.path import relpath
from pathlib import Path

from crowdsafe.assess.counterexample.analysis import EpisodeAnalysis
from crowdsafe.assess.counterexample.escape import ESCAPE_HORIZON_SECONDS, LOOKBACK_SECONDS
from crowdsafe.config.extends import FORMAT
from crowdsafe.config.settings import flatten_keys
from crowdsafe.errors import escape_control_characters
from crowdsafe.sim.types import OUTCOME_NAMES, SUCCESS
from crowdsafe.types import JsonDict


def format_explanation(analysis: EpisodeAnalysis) -> dict[str, str]:
    """Return the paragraphs that describe `analysis`, by heading."""
    if analysis.trajectory.outcome == SUCCESS:
        duration = analysis.trajectory.end_time
        return {"What happened": f"Nothing failed: the robot reached the goal in {duration:g} s."}
    if analysis.contact:
        paragraphs = {
            "What happened": _describe_collision(analysis.contact, analysis.kind),
            "Could it have been avoided?": _describe_escape(analysis),
        }
    else:
        paragraphs = {"What happened": _describe_timeout(analysis)}
    return paragraphs | {"The smallest scene that still fails": _describe_counterexample(analysis)}


def _describe_timeout(analysis: EpisodeAnalysis) -> str:
    row = analysis.row[0]
    return (
        f"The episode timed out ({analysis.kind}). In {row['time']:g} s the robot travelled "
        f"{row['path_length']:.1f} m, came {row['progress']:.1f} m closer to its goal, and was "
        f"stalled for {row['stalled_time']:g} s."
    )


def _describe_collision(contact: JsonDict, kind: str) -> str:
    x, y = contact["position"]
    prefix = f"At {contact['time']:.2f} s, at ({x:z.1f}, {y:z.1f}),"
    if contact["hit"] == "wall":
        return f"{prefix} the robot hit a wall at {contact['impact_speed']:.2f} m/s."
    person, side, speed = f"person {contact['person']}", contact["side"], contact["robot_speed"]
    by_robot = contact["struck_by"] == "robot"
    event = f"the robot hit {person}" if by_robot else f"{person} hit the robot"
    side = side if side.startswith(("ahead", "behind")) else f"on {side}"
    motion = f"moving at {speed:.2f} m/s" if contact["robot_was_moving"] else "standing"
    sensing = "did not sense them"
    if contact["sensed"]:
        sensing = f"had sensed them for {contact['sensed_for']:.2f} s"
    return (
        f"{prefix} {event}, closing at {contact['impact_speed']:.2f} m/s. Kind: {kind}. The person "
        f"was {side}, at {contact['person_speed']:.2f} m/s. The robot was {motion}, and {sensing}."
    )


def _describe_escape(analysis: EpisodeAnalysis) -> str:
    if not (escape := analysis.escape):
        return (
            f"Escapes: none found from any step of the last {LOOKBACK_SECONDS:g} s. The search "
            "tries many action sequences, but not all, so one may still exist."
        )
    start_time = escape.step * analysis.scenario.world.time_step
    gap = "" if escape.gap is None else f", with a minimum gap of {escape.gap:.2f} m"
    return (
        f"Yes, with hindsight. The latest escape found begins at {start_time:g} s, "
        f"{analysis.trajectory.end_time - start_time:.2f} s before contact. It is within the "
        f"robot's limits, and avoids contact until {ESCAPE_HORIZON_SECONDS:g} s after the "
        f"original collision{gap}."
    )


def _describe_counterexample(analysis: EpisodeAnalysis) -> str:
    if not (scene := analysis.counterexample):
        return "None found: the failure did not recur with individually placed people and no noise."
    count, original = len(scene.people), analysis.trajectory.collided_pedestrian
    subject = {0: "It needs nobody", 1: "1 person is enough"}.get(
        count, f"{count} people are enough"
    )
    start = f", starting at {scene.start:g} s of the episode" if scene.start else ""
    text = f"{subject} to reproduce the failure{start}."
    text += " Removing any one person prevents it." if count else ""
    if scene.collided_pedestrian != original:
        text += f" There the collision is with person {scene.collided_pedestrian}, not {original}."
    return text


def format_counterexample_file(
    analysis: EpisodeAnalysis, directory: Path | None = None
) -> str | None:
    """Return the counterexample of `analysis` as a TOML scenario, or None if there is none.

    If the file's `directory` is given, the path of the floor plan is relative to it.
    """
    if not analysis.counterexample:
        return None
    trajectory = analysis.trajectory
    description = escape_control_characters(
        f"From episode {trajectory.episode} of {analysis.scenario.name}: a "
        f"{OUTCOME_NAMES[trajectory.outcome]} for {trajectory.name}"
    )
    table = {"format": FORMAT, "description": description} | analysis.counterexample.to_dict()
    values = dict(flatten_keys(table))
    if directory and "floor.file" in values:
        values["floor.file"] = relpath(values["floor.file"], directory.resolve())
    people = [f"[[crowd.people]]\n{_format_keys(p)}" for p in values.pop("crowd.people", [])]
    return "\n\n".join([_format_keys(values), *people]) + "\n"


def _format_keys(table: JsonDict) -> str:
    return "\n".join(f"{key} = {json.dumps(table[key], ensure_ascii=False)}" for key in table)


def build_analysis_summary(analysis: EpisodeAnalysis) -> JsonDict:
    """Return `analysis` as `--json` prints it."""
    trajectory, escape, scene = analysis.trajectory, analysis.escape, analysis.counterexample
    return {
        "scenario": analysis.scenario.name,
        "agent": trajectory.name,
        "episode": trajectory.episode,
        "outcome": OUTCOME_NAMES[trajectory.outcome],
        "kind": None if trajectory.outcome == SUCCESS else analysis.kind,
        "contact": analysis.contact,
        "escape": escape
        and {
            "time": escape.step * trajectory.time_step,
            "step": escape.step,
            "min_gap": escape.gap,
            "action_kind": analysis.scenario.robot.action,
            "actions": escape.actions.tolist(),
        },
        "smallest": scene
        and {
            "people": list(scene.people),
            "start": scene.start,
            "person_hit": scene.collided_pedestrian,
            "toml": format_counterexample_file(analysis),
        },
    }
