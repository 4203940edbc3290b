"""Make the clips in videos/, and the table in its README of how often such episodes occur."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from study import ROOT, write_table

import crowdsafe
from crowdsafe.files import write_atomically

SPSA_AGENTS, EPISODES, EARLY_COLLISION_SECONDS = ("spsa-mean", "spsa-cvar", "spsa-cpt"), 40_000, 4


def render_clip(name: str, scenario: str, *agents: str, **options: object) -> None:
    with (
        TemporaryDirectory() as directory,
        write_atomically(ROOT / "videos" / name) as temporary_path,
    ):
        clip = crowdsafe.render(scenario, *agents, out=Path(directory, name), **options)
        temporary_path.write_bytes(clip.path.read_bytes())
    print(clip)


def render_first_match(
    name: str, description: str, matches: pd.Series, *agents: str, **options: object
) -> list[str]:
    """Render the first episode in `matches`, to avoid selection bias. Return its table row."""
    render_clip(name, "circle-10", *agents, episode=int(matches.idxmax()), **options)
    return [name, description, str(matches.idxmax()), f"{matches.sum():,} of {len(matches):,}"]


if __name__ == "__main__":
    rows = crowdsafe.evaluate("circle-10", "orca", *SPSA_AGENTS, episodes=EPISODES).episodes
    outcome, time = (
        rows.pivot(index="episode", columns="agent", values=column)
        for column in ("outcome", "time")
    )
    succeeded, collided_early = (
        outcome == "success",
        (outcome == "collision") & (time <= EARLY_COLLISION_SECONDS),
    )
    mean, cvar, cpt = SPSA_AGENTS
    succeeded_alone = {
        name: succeeded[name] & (succeeded[list(SPSA_AGENTS)].sum(axis=1) == 1)
        for name in SPSA_AGENTS
    }
    avoided_early_collision = {
        name: collided_early[other] & succeeded[name]
        for name, other in ((cvar, mean), (mean, cvar))
    }
    table = [
        render_first_match(
            "hero.gif",
            f"orca collides and {cpt} arrives",
            ~succeeded.orca & succeeded[cpt],
            "orca",
            cpt,
            size=360,
        ),
        render_first_match(
            "early-crash.mp4",
            f"{mean} collides within {EARLY_COLLISION_SECONDS} s and {cvar} arrives",
            avoided_early_collision[cvar],
            *SPSA_AGENTS,
            size=400,
        ),
        [
            "",
            f"the reverse: {cvar} collides and {mean} arrives",
            "",
            f"{avoided_early_collision[mean].sum():,} of {EPISODES:,}",
        ],
        render_first_match(
            "reaches-goal.mp4", f"only {cpt} arrives", succeeded_alone[cpt], *SPSA_AGENTS, size=400
        ),
        *(
            ["", f"only {name} arrives", "", f"{succeeded_alone[name].sum():,} of {EPISODES:,}"]
            for name in (mean, cvar)
        ),
    ]
    write_table(
        "../videos/README.md", "clips", ["clip", "on circle-10", "episode", "how often"], table
    )
    render_clip(
        "hopper-heavy.mp4",
        "hopper",
        "hopper-ppo",
        "hopper-cppo",
        set="disturb.mass_scale=1.2",
        size=400,
    )
