"""Output never replaces or deletes a user's file, and is not redirected by `os.chdir`."""

from pathlib import Path

import pytest

import crowdsafe
from crowdsafe import InputError
from crowdsafe.execution.output_directory import lock_output_directory, stage_output_files
from crowdsafe.files import check_new_file, create_new_file

OUTPUTS = {"README.md": "card", "figures/a.pdf": "figure", "summary.json": "summary"}
CHDIR_POLICY = """
import os
os.chdir(os.path.dirname(__file__))
def act(observation):
    return observation["destination"] * float(open("gain.txt").read())
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(directory, contents):
    for name, text in contents.items():
        (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def read_files(directory):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def run_job(outputs=OUTPUTS, output_names=()):
    with (
        lock_output_directory(Path("out"), {}, output_names) as work_directory,
        stage_output_files(work_directory) as staging,
    ):
        write_files(staging, outputs)


def interrupt_job(outputs=None):
    with pytest.raises(KeyboardInterrupt), lock_output_directory(Path("out"), {}) as work_directory:
        (work_directory / "0-agent-0.npy").touch()
        if outputs:
            with stage_output_files(work_directory) as staging:
                write_files(staging, outputs)
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "name",
    [
        "figures/mine.pdf",
        "notes.txt",
        ".notes.2.draft.md",
        "unfinished/notes.txt",
        "unfinished/best.safetensors",
    ],
)
def test_resume_keeps_a_file_that_the_user_added(name):
    interrupt_job()
    write_files("out", {name: "mine"})
    run_job()
    assert read_files("out") == OUTPUTS | {name: "mine"}


def test_resume_deletes_its_own_temporary_files():
    interrupt_job()
    write_files("out", {".log.12.draft.csv": "", "unfinished/.0-agent-8.12.draft.npy": ""})
    run_job()
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "README.md",
        "figures",
        "summary.json",
    ]


@pytest.mark.parametrize("name", ["README.md", "README.md/inner", "figures", "figures/a.pdf"])
def test_name_conflict_keeps_both_the_user_file_and_the_finished_files(name):
    interrupt_job()
    write_files("out", {name: "mine"})
    with pytest.raises(InputError, match="was not written by this job"):
        run_job()
    assert Path("out", name).read_text() == "mine"
    assert read_files("out/unfinished/staging") == OUTPUTS
    Path("out", Path(name).parts[0]).rename("moved")
    run_job()
    assert read_files("out") == OUTPUTS


def test_known_name_conflict_is_refused_before_the_work():
    interrupt_job()
    write_files("out", {"README.md": "mine"})
    with pytest.raises(InputError, match=r"^out/README\.md: was not written by this job"):
        lock_output_directory(Path("out"), {}, ["README.md"]).__enter__()
    assert Path("out/unfinished/0-agent-0.npy").exists()


def test_resume_replaces_files_from_its_interrupted_publication():
    interrupt_job({"README.md": "old", "figures/old.pdf": "old"})
    run_job(output_names=["README.md"])
    assert read_files("out") == OUTPUTS


def test_resume_keeps_a_published_file_that_the_user_edited():
    interrupt_job(OUTPUTS)
    write_files("out", {"README.md": "edited"})
    with pytest.raises(InputError, match="was not written by this job"):
        run_job()
    assert Path("out/README.md").read_text() == "edited"


@pytest.mark.parametrize("name", ["job.json", "lock", "weights.safetensors"])
def test_refusal_keeps_a_user_directory_named_unfinished(name):
    write_files("out/unfinished", {name: "mine"})
    with pytest.raises(InputError, match="Choose another --out"):
        run_job()
    assert read_files("out") == {f"unfinished/{name}": "mine"}


def test_file_created_during_the_run_is_not_replaced():
    with (
        pytest.raises(InputError, match=r"The output is in clip-2\.gif"),
        create_new_file(Path("clip.gif")) as temporary_path,
    ):
        temporary_path.write_text("output")
        Path("clip.gif").write_text("mine")
    assert read_files(".") == {"clip.gif": "mine", "clip-2.gif": "output"}


def test_dangling_symlink_is_refused_as_output():
    Path("clip.gif").symlink_to("missing")
    with pytest.raises(InputError, match="already exists"):
        check_new_file(Path("clip.gif"), [".gif"])


@pytest.mark.parametrize(
    ("command", "expected_file"),
    [
        ("evaluate --episodes=4 orca second.py:act --workers=2 --out=out", "out/summary.json"),
        ("sweep --episodes=2 --vary=crowd.count=1,2 --out=out", "out/summary.json"),
        (
            "certify --require=collision_rate<0.5 --require=success_rate>0.5 --max-episodes=2 "
            "--out=out",
            "out/junit.xml",
        ),
        ("explain --episodes=2 --out=out", "out/summary.json"),
        ("render --out=out/still.svg", "out/still.svg"),
        ("render --size=240 --fps=1", "videos/circle-5-0.mp4"),
    ],
)
def test_policy_chdir_does_not_redirect_relative_paths(cli, monkeypatch, command, expected_file):
    policy_files = {"policy.py": CHDIR_POLICY, "gain.txt": "0.1", "out/summary.json": "mine"}
    write_files("policy", policy_files)
    Path("second.py").write_text("def act(observation): return observation['destination']")
    monkeypatch.setattr("crowdsafe.report.page.Report.write", lambda *_: None)  # Slow to write.
    base_directory, (subcommand, *options) = Path.cwd(), command.split()
    run = cli(
        subcommand, "circle-5", "mine=policy/policy.py:act", "--set=crowd.speed=0.9", *options
    )
    assert run.returncode in (0, 3), run.stderr
    assert (base_directory / expected_file).exists()
    assert read_files(base_directory / "policy") == policy_files
    assert str(base_directory) not in run.stdout + run.stderr


@pytest.mark.parametrize("out", ["out", "."])
def test_error_after_chdir_keeps_the_user_spelling(out):
    write_files(".", {"policy/policy.py": CHDIR_POLICY, "out/notes.txt": ""})
    base_directory = Path.cwd()
    with pytest.raises(InputError) as error_info:
        crowdsafe.evaluate("circle-5", "policy/policy.py:act", out=out)
    assert str(error_info.value).startswith(f"{out}: already holds other files")
    assert Path.cwd() == base_directory


def test_result_beside_an_empty_work_directory_is_not_replaced(cli):
    Path("out/unfinished").mkdir(parents=True)
    Path("out/summary.json").write_text("earlier")
    assert "already holds" in cli("evaluate", "circle-5", "orca", "--out", "out").stderr
    assert Path("out/summary.json").read_text() == "earlier"


def test_second_run_cannot_lock_the_same_directory(cli):
    with lock_output_directory(Path("out"), {}):
        assert "another run" in cli("evaluate", "circle-5", "orca", "--out", "out").stderr
