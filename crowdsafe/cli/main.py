"""The `crowdsafe` command. Each subcommand imports what it needs, so that start-up is fast."""

import atexit
import gc
import io
import json
import shlex
import sys
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

import crowdsafe
from crowdsafe.cli import options
from crowdsafe.cli.process import EXIT_ERROR, ExitGuard, reserve_stdout
from crowdsafe.errors import InputError, escape_control_characters
from crowdsafe.files import format_reference

if TYPE_CHECKING:
    from crowdsafe.api.results import Results

EXIT_INTERRUPTED = 130
VERDICT_EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"crowdsafe {version('crowdsafe')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure how safe a crowd-navigation policy is, and train safer ones."""


@app.command("list")
def list_builtins(as_json: options.Json = False, plugins: options.Plugins = None) -> None:
    """List the built-in scenarios, suites and agents, and the plug-ins."""
    stdout, sys.stdout = sys.stdout, sys.stderr  # A plug-in can print.
    listing = crowdsafe.list(plugins=plugins or ())
    print(json.dumps(asdict(listing), indent=2) if as_json else listing, file=stdout)


@app.command()
def evaluate(
    scenario: options.Scenario,
    agents: options.Agents,
    episodes: options.Episodes = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    workers: options.Workers = 1,
    cluster: options.Cluster = None,
    batch_size: options.BatchSize = None,
    out: options.Out = None,
    as_json: options.Json = False,
    show_all: options.ShowAll = False,
    trajectories: options.Trajectories = None,
    plugins: options.Plugins = None,
) -> None:
    """Score agents on the same episodes. Report intervals and paired differences."""
    with _run_job() as stdout:
        result = crowdsafe.evaluate(
            scenario, *agents, episodes=episodes, seed=seed, set=overrides,
            workers=workers, cluster=cluster, batch_size=batch_size, out=out,
            trajectories=trajectories, plugins=plugins or (),
        )  # fmt: skip
    _print_metrics(stdout, result, as_json, show_all, out)


@app.command()
def sweep(
    scenario: options.Scenario,
    agents: options.Agents,
    vary: options.Vary,
    episodes: options.Episodes = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    workers: options.Workers = 1,
    cluster: options.Cluster = None,
    batch_size: options.BatchSize = None,
    out: options.Out = None,
    as_json: options.Json = False,
    show_all: options.ShowAll = False,
    trajectories: options.Trajectories = None,
    plugins: options.Plugins = None,
) -> None:
    """Evaluate agents at each value of one or more scenario keys."""
    with _run_job() as stdout:
        result = crowdsafe.sweep(
            scenario, *agents, vary=vary, episodes=episodes, seed=seed, set=overrides,
            workers=workers, cluster=cluster, batch_size=batch_size, out=out,
            trajectories=trajectories, plugins=plugins or (),
        )  # fmt: skip
    _print_metrics(stdout, result, as_json, show_all, out)


@app.command()
def score(
    log: options.Log,
    scenario: options.LogScenario = None,
    overrides: options.Set = None,
    out: options.ReportOut = None,
    as_json: options.Json = False,
    show_all: options.ShowAll = False,
    plugins: options.Plugins = None,
) -> None:
    """Score a log from a real robot or another simulator. Report the same metrics."""
    with _run_job() as stdout:
        result = crowdsafe.score(log, scenario, set=overrides, out=out, plugins=plugins or ())
    _print_metrics(stdout, result, as_json, show_all, out)


@app.command()
def compare(
    directories: options.ResultDirectories,
    out: options.ReportOut = None,
    as_json: options.Json = False,
    show_all: options.ShowAll = False,
    plugins: options.Plugins = None,
) -> None:
    """Join stored results of the same episodes. Report paired differences."""
    with _run_job() as stdout:
        result = crowdsafe.compare(*directories, out=out, plugins=plugins or ())
    _print_metrics(stdout, result, as_json, show_all, out)


@app.command()
def render(
    scenario: options.Scenario,
    agents: options.Agents,
    episode: options.RenderEpisode = "0",
    episodes: options.SearchEpisodes = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    out: options.RenderOut = None,
    size: options.Size = None,
    fps: options.Fps = None,
    speed: options.Speed = None,
    plugins: options.Plugins = None,
) -> None:
    """Draw agents side by side in one episode. Write a video or a still image."""
    with _run_job() as stdout:
        clip = crowdsafe.render(
            scenario, *agents, episode=episode, episodes=episodes, seed=seed, set=overrides,
            out=out, size=size, fps=fps, speed=speed,
            plugins=plugins or (),
        )  # fmt: skip
    print(clip, file=stdout)


@app.command()
def certify(
    scenario: options.Scenario,
    agent: options.Agent,
    require: options.Require = None,
    baseline: options.Baseline = None,
    vary: options.CertifyVary = None,
    max_episodes: options.MaxEpisodes = 100_000,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    workers: options.Workers = 1,
    cluster: options.Cluster = None,
    batch_size: options.BatchSize = None,
    out: options.Out = None,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> int:
    """Test requirements at a stated error rate. Exit 0: pass; 1: fail; 3: inconclusive."""
    with _run_job() as stdout:
        result = crowdsafe.certify(
            scenario, agent, require=require or (), baseline=baseline, vary=vary,
            max_episodes=max_episodes, seed=seed, set=overrides, workers=workers,
            cluster=cluster, batch_size=batch_size, out=out,
            plugins=plugins or (),
        )  # fmt: skip
    _print_result(stdout, result, as_json, out)
    return VERDICT_EXIT_STATUS[result.verdict]


@app.command()
def explain(
    scenario: options.Scenario,
    agent: options.Agent,
    episode: options.ExplainEpisode = "worst",
    episodes: options.SearchEpisodes = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    workers: options.Workers = 1,
    cluster: options.Cluster = None,
    batch_size: options.BatchSize = None,
    out: options.Out = None,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Explain how an episode failed. Find the latest escape and a minimal scene."""
    with _run_job() as stdout:
        result = crowdsafe.explain(
            scenario, agent, episode=episode, episodes=episodes, seed=seed, set=overrides,
            workers=workers, cluster=cluster, batch_size=batch_size, out=out,
            plugins=plugins or (),
        )  # fmt: skip
    _print_result(stdout, result, as_json, out)
    if not out:
        _print_notes(["Add --out DIR to write a video, a report and the minimal scenario file."])


@app.command()
def show(
    scenario: options.Scenario,
    episode: options.ShowEpisode = 0,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    out: options.ShowOut = None,
    plugins: options.Plugins = None,
) -> None:
    """Validate and draw a scenario. Show its walls, regions, people and route."""
    with _run_job() as stdout:
        preview = crowdsafe.show(
            scenario, episode=episode, seed=seed, set=overrides, out=out, plugins=plugins or ()
        )
    print(preview, file=stdout)


@app.command()
def train(
    recipe: options.Recipe,
    overrides: options.Set = None,
    seeds: options.Seeds = 1,
    workers: options.TrainWorkers = 1,
    cluster: options.Cluster = None,
    out: options.TrainOut = None,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Train an agent from a recipe, and score it on test episodes."""
    with _run_job() as stdout:
        result = crowdsafe.train(
            recipe, set=overrides, seeds=seeds, out=out, workers=workers, cluster=cluster,
            plugins=plugins or (),
        )  # fmt: skip
    _print_metrics(stdout, result.evaluation, as_json)
    reference = format_reference(result.folder)
    if seeds > 1:
        reference = f"{result.name}={result.folder.parent}/*"
    _print_notes([*result.notes, f"Give this agent to any command as {shlex.quote(reference)}"])


@app.command()
def export(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="A trained agent.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")],
    plugins: options.Plugins = None,
) -> None:
    """Write a trained network as ONNX. The model maps observations to actions."""
    with _run_job() as stdout:
        path = crowdsafe.export(agent, out, plugins=plugins or ())
    print(escape_control_characters(f"Wrote {path}"), file=stdout)


@contextmanager
def _run_job() -> Iterator[TextIO]:
    """Yield the stream for results, and report any exception in the block as an `InputError`.

    `sys.stdout` stays redirected afterwards: user code can print from threads and exit handlers.
    """
    from crowdsafe.sim.backend.jit import notify_on_first_compile

    stdout, sys.stdout = sys.stdout, sys.stderr
    notice = "Compiling the simulator. This happens once for each kind of scenario."
    try:
        with notify_on_first_compile(lambda: print(notice, file=sys.stderr)):
            yield stdout
    except InputError, KeyboardInterrupt:
        raise
    except BaseException as error:  # Typer would take the exit status from some exception types.
        raise InputError(_describe_exception(error)) from error


def _describe_exception(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    summary = " ".join(traceback.format_exception_only(error)[-1].split())
    location = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"the command was stopped by {summary:.300} ({location})."


def _print_metrics(
    stdout: TextIO, result: Results, as_json: bool, show_all: bool = False, out: Path | None = None
) -> None:
    """Print the table of metrics or the JSON summary to `stdout`, and the notes to stderr."""
    if as_json:
        print(json.dumps(result.summary, indent=2, allow_nan=False), file=stdout)
    else:
        from rich.console import Console

        from crowdsafe.report import terminal

        Console(file=stdout).print(terminal.render_results(result.grid, show_all))
    _print_notes(result.grid.list_notes(), out)


def _print_result(
    stdout: TextIO, result: Results | crowdsafe.Explanation, as_json: bool, out: Path | None
) -> None:
    """Print the text or the JSON summary of `result` to `stdout`."""
    print(json.dumps(result.summary, indent=2, allow_nan=False) if as_json else result, file=stdout)
    _print_notes([], out)


def _print_notes(notes: list[str], out: Path | None = None) -> None:
    """Print `notes`, and the path of the report in `out`, as paragraphs on standard error."""
    if out:
        notes = [*notes, f"The report is {out / 'report.html'}"]
    for note in map(escape_control_characters, notes):
        paragraph = textwrap.fill(note, 80, break_on_hyphens=False, break_long_words=False)
        print(f"\n{paragraph}", file=sys.stderr)


def _skip_final_garbage_collection() -> None:
    if "torch" not in sys.modules:  # Its Triton module would report the frozen objects as leaks.
        gc.freeze()


def run_cli() -> int:
    """Run the command in `sys.argv`, and return its exit status.

    The status is 0 or 1 only if the command returned it and its output was written.
    """
    stdout = sys.stdout
    try:
        status = app(prog_name="crowdsafe", standalone_mode=False)
        stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except InputError as error:
        message = f"Error: {error}"
    except BaseException as error:
        if show_usage := getattr(error, "show", None):  # Typer's usage errors.
            show_usage(buffer := io.StringIO())
            message = buffer.getvalue().rstrip()
        elif isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):
            message = "Error: the output pipe was closed before the results were written."
        else:
            message = f"Error: {_describe_exception(error)}"
    with suppress(OSError, ValueError):  # Standard error is closed.
        print(escape_control_characters(message, keep="\n"), file=sys.stderr)
    return EXIT_ERROR


def main() -> None:
    """Run the command in `sys.argv`, and exit. Inside another program, use `run_cli`."""
    # At the default threshold, garbage collection takes a quarter of a short run, exit included.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_garbage_collection)
    (guard := ExitGuard()).install()
    sys.stdout = stdout = reserve_stdout()
    status = EXIT_ERROR
    try:
        status = run_cli()
    finally:
        guard.status, sys.stdout = status, sys.stderr
        with suppress(OSError):  # run_cli has reported the error.
            stdout.close()
        sys.exit(status)
