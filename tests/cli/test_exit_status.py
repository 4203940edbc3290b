"""Exit status and standard output when user code raises, exits or prints."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import crowdsafe

REQUIREMENTS = "--require=collision_rate<0.01", "--require=success_rate>0.9"
GLIBC_ONLY = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
# Replaces the job with STATEMENT and a fail verdict, so that no simulator is imported.
STUB_PROGRAM = """
import atexit, contextlib, ctypes, os, sys, types, crowdsafe
from crowdsafe.cli.main import main
jit = types.SimpleNamespace(notify_on_first_compile=contextlib.nullcontext)
sys.modules["crowdsafe.sim.backend.jit"] = jit
def certify(*_, **__):
    {statement}
    return types.SimpleNamespace(verdict="fail", summary=dict(verdict="fail"))
crowdsafe.certify = certify
main()
"""


def run_stub(statement, stdout=subprocess.PIPE):
    program = STUB_PROGRAM.format(statement=statement)
    command = [sys.executable, "-c", program, "certify", "scenario", "agent", "--json"]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "statement",
    [
        "sys.exit()",
        "sys.exit(1)",
        "raise typer.Exit()",
        "raise typer.Abort()",
        "raise EOFError",
        "raise BrokenPipeError(32, 'pipe')",
        "raise GeneratorExit",
        "raise BaseExceptionGroup('group', [SystemExit(0)])",
    ],
)
def test_exception_in_policy_constructor_exits_2_with_one_line(cli, statement):
    Path("policy.py").write_text(
        f"import sys, typer\nclass Policy:\n    def __init__(self): {statement}\n"
        "    def __call__(self, observation): ..."
    )
    run = cli("certify", "circle-5", "policy.py:Policy", *REQUIREMENTS)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert "policy.py, line 3" in run.stderr


@pytest.mark.parametrize(
    "command",
    [
        "list",
        "evaluate a b",
        "sweep a b --vary=c=1",
        "render a b",
        "certify a b",
        "explain a b",
        "show a",
        "train a",
        "export a --out=b",
    ],
)
@pytest.mark.parametrize(
    ("error", "expected_status"), [(SystemExit(0), 2), (KeyError(1), 2), (KeyboardInterrupt(), 130)]
)
def test_exception_in_any_command_never_exits_0_or_1(
    cli, monkeypatch, command, error, expected_status
):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setitem(vars(crowdsafe), command.split()[0], raise_error)
    assert cli(*command.split()).returncode == expected_status


@pytest.mark.parametrize(
    "statement",
    ["os._exit(0)", "os._exit(1)", pytest.param("ctypes.CDLL(None).exit(0)", marks=GLIBC_ONLY)],
)
def test_process_exit_during_the_job_exits_2(statement):
    run = run_stub(statement)
    assert (run.returncode, run.stdout) == (2, "")
    assert "before the job finished" in run.stderr


@pytest.mark.parametrize(
    "handler", ["os._exit", "sys.exit", pytest.param("ctypes.CDLL(None).exit", marks=GLIBC_ONLY)]
)
def test_exit_handler_cannot_change_the_verdict(handler):
    run = run_stub(f"atexit.register({handler}, 0)")
    assert (run.returncode, json.loads(run.stdout)) == (1, {"verdict": "fail"})


def test_forked_child_keeps_its_exit_status():
    run = run_stub("print(os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(7), 0)[1]))")
    assert (run.returncode, run.stderr) == (1, "7\n")


def test_closed_output_pipe_exits_2():
    reader, writer = os.pipe()
    os.close(reader)
    run = run_stub("pass", stdout=writer)
    os.close(writer)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)


def test_native_and_deferred_output_goes_to_stderr():
    run = run_stub(
        "ctypes.CDLL(None).puts(b'noise'); os.write(1, b'noise'); os.system('echo noise'); "
        "sys.__stdout__.write('noise'); atexit.register(print, 'noise')"
    )
    assert (json.loads(run.stdout), run.stderr.count("noise")) == ({"verdict": "fail"}, 5)
