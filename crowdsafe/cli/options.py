"""The arguments and options of the commands, with their `--help` texts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_SCENARIO_HELP = "A built-in name, a TOML file, a suite, a CrowdNav env.config or a Gymnasium id."
_AGENT_HELP = "A built-in name, a directory, an ONNX file or file.py:name. NAME=AGENT renames it."

Scenario = Annotated[str, Argument(metavar="SCENARIO", help=_SCENARIO_HELP)]
Agent = Annotated[str, Argument(metavar="AGENT", help=_AGENT_HELP)]
Agents = Annotated[list[str], Argument(metavar="AGENT...", help=_AGENT_HELP)]
Episodes = Annotated[
    int | None, Option(metavar="N", help="Run N episodes per agent. Default: metrics.episodes.")
]
Seed = Annotated[int, Option(metavar="S", help="The seed of the test episodes.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key, as in crowd.count=20. Repeatable."),
]
Workers = Annotated[
    int,
    Option(metavar="N", help="Run a slow policy in N processes. The simulator uses every core."),
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]
BatchSize = Annotated[
    int | None, Option(metavar="N", help="The number of environments per call of a policy.")
]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="Write the results and a report here. An interrupted run resumes."),
]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
ShowAll = Annotated[bool, Option("--all", help="Show every metric and difference.")]
Vary = Annotated[
    list[str],
    Option(metavar="KEY=VALUES", help="Sweep a key, as in crowd.count=5,10..12. Repeatable."),
]
Trajectories = Annotated[
    str | None,
    Option(metavar="all|failures|N", help="Write these episodes to trajectories.parquet in --out."),
]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="FILE|MODULE", help="Import this plug-in first. Repeatable."),
]

# score and compare
Log = Annotated[
    str, Argument(metavar="LOG", help="A Parquet or CSV table of time, body, id, x and y.")
]
LogScenario = Annotated[
    str | None,
    Option("--scenario", metavar="SCENARIO", help="Take the goal, map and radii from this."),
]
ResultDirectories = Annotated[
    list[str], Argument(metavar="DIR...", help="Directories that --out wrote.")
]
ReportOut = Annotated[
    Path | None, Option(metavar="DIR", help="Write the results and a report here.")
]

# render, explain and show
RenderEpisode = Annotated[
    str,
    Option(
        metavar="N|worst|differ",
        help="An episode index, the first agent's worst episode, or the first episode in which "
        "the outcomes differ.",
    ),
]
ExplainEpisode = Annotated[str, Option(metavar="N|worst", help="The episode to explain.")]
ShowEpisode = Annotated[int, Option(metavar="N", help="The episode whose initial state is drawn.")]
SearchEpisodes = Annotated[int | None, Option(metavar="N", help="Search the first N episodes.")]
RenderOut = Annotated[
    Path | None,
    Option(metavar="FILE", help="Write this .mp4, .gif, .png, .pdf or .svg. Default: in videos/."),
]
ShowOut = Annotated[
    Path | None, Option(metavar="FILE", help="Write this .png, .pdf or .svg. Default: in videos/.")
]
Size = Annotated[int | None, Option(metavar="PIXELS", help="The width of each agent's panel.")]
Fps = Annotated[int | None, Option(metavar="N", help="The frame rate. Default: 30, or 20 for GIF.")]
Speed = Annotated[float | None, Option(metavar="X", help="Play the video at X times real time.")]

# certify
Require = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help="Test this, as in 'collision_rate<0.001' or 'share(min_gap<0.1)<0.05'. Repeatable.",
    ),
]
Baseline = Annotated[
    str | None,
    Option(metavar="AGENT", help="The agent to compare with, as in 'success_rate>baseline-0.01'."),
]
CertifyVary = Annotated[
    list[str] | None, Option(metavar="KEY=VALUES", help="Give a verdict at each value of a key.")
]
MaxEpisodes = Annotated[int, Option(metavar="N", help="Stop as inconclusive after N episodes.")]

# train and export
Recipe = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a shipped agent's name.")]
Seeds = Annotated[int, Option(metavar="N", help="Train with N different seeds.")]
TrainWorkers = Annotated[int, Option(metavar="N", help="Use N processes for seeds or for SPSA.")]
TrainOut = Annotated[
    Path | None,
    Option(metavar="DIR", help="Write the agent here, or resume its training. Default: runs/NAME."),
]
