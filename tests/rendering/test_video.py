import tracemalloc
from itertools import pairwise

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import crowdsafe
from crowdsafe.rendering.frames import FrameRenderer, to_rgb_array

ORANGE, HEADER_HEIGHT = (230, 159, 0), 48


def decode_video(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    metadata = next(reader)
    width, height = metadata["size"]
    return metadata, [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


@pytest.fixture(scope="module")
def empty_arena_video(make_scenario, tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.mp4"
    return decode_video(
        crowdsafe.render(make_scenario(), "straight", out=path, size=480, fps=20).path
    )


@pytest.fixture(scope="module")
def collision_clip(make_scenario, tmp_path_factory):
    """The trajectory of a collision at 1.1 s, and crops at 30 fps of a distant, slow pedestrian."""
    standing, slow = (
        {"start": [0, -2.3], "speed": 0},
        {"start": [3, 0], "goal": [-3, 0], "speed": 0.2},
    )
    path = tmp_path_factory.mktemp("still") / "a.png"
    trajectories = crowdsafe.render(
        make_scenario(standing, slow), "straight", out=path
    ).trajectories
    frames = FrameRenderer(trajectories, 480).render_frames(trajectories, 30, 1)
    return trajectories[0], [to_rgb_array(frame)[HEADER_HEIGHT:, 320:].copy() for frame in frames]


def test_video_has_requested_format_and_episode_duration(empty_arena_video):
    metadata, frames = empty_arena_video
    assert (metadata["fps"], metadata["size"], len(frames)) == (20, (480, 528), (7.75 + 1.5) * 20)


def test_robot_is_drawn_at_its_interpolated_position(empty_arena_video, locate_robot):
    _, frames = empty_arena_video
    # The viewport is the 8 m route, plus a radius and 0.6 m at each end, plus 2%.
    scale = 480 / (9.8 * 1.02)
    for index in (0, 21, 22, 100, 154, 184):
        front = -4 + min(index / 20, 7.75) + 0.3
        assert locate_robot(frames[index]) == pytest.approx((240, 240 - front * scale), abs=3)


def test_panels_show_the_episodes_that_evaluate_scored(cli, locate_robot):
    process = cli("render", "circle-10", "orca", "spsa-cpt", "--episode", 41, "--out", "clip.mp4")
    episodes = crowdsafe.evaluate("circle-10", "orca", "spsa-cpt", episodes=100).episodes
    rows = episodes.query("episode == 41")
    assert rows.outcome.tolist() == ["collision", "success"]
    for line, (_, row) in zip(process.stdout.splitlines()[1:], rows.iterrows(), strict=True):
        assert line.split()[:2] == [f"{row.agent}:", row.outcome]
        assert float(line.split()[-1]) == pytest.approx(row["return"], abs=1e-4)
    metadata, frames = decode_video("clip.mp4")
    assert metadata["size"] == (960, 528)
    assert len(frames) == np.ceil(rows.time.max() * 30) + 45
    assert locate_robot(frames[-1][:, 480:], ORANGE)[1] < 90 < locate_robot(frames[-1][:, :480])[1]


def test_subpixel_motion_changes_every_frame(collision_clip):
    _, images = collision_clip  # The pedestrian moves a third of a pixel per frame.
    assert all((before != after).any() for before, after in pairwise(images[:33]))


def test_frames_are_constant_after_contact(collision_clip):
    trajectory, images = collision_clip
    assert trajectory.end_time == pytest.approx(1.1, abs=0.005)
    assert len(images) > 70
    assert all(np.array_equal(image, images[-1]) for image in images[34:])


def test_gif_has_episode_duration(cli):
    options = "--set", "crowd.count=0", "--speed", 2, "--size", 240, "--out", "a b/é.gif"
    assert cli("render", "circle-5", "straight", *options).returncode == 0
    with Image.open("a b/é.gif") as gif:
        milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))
    assert milliseconds == pytest.approx(7750 / 2 + 1500, abs=50)


def test_peak_memory_is_independent_of_frame_count(make_scenario, tmp_path):
    def measure_peak_bytes(speed):
        tracemalloc.start()
        path = tmp_path / f"{speed}.mp4"
        crowdsafe.render(make_scenario(), "straight", out=path, size=240, speed=speed)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(9)  # Fills the caches.
    assert measure_peak_bytes(0.5) < measure_peak_bytes(8) + 2 * 240 * 288 * 4


@pytest.mark.parametrize(
    ("task", "agent", "seconds"),
    [
        ("hopper", "hopper-ppo", 0.16),
        ("ant", "ant-ppo", 1),
        ("Reacher-v5", lambda observation: np.ones((len(observation), 2)), 0.4),
        ("Pendulum-v1", lambda observation: np.ones((len(observation), 1)), 1),
    ],
)
def test_tasks_render_without_a_display(tmp_path, task, agent, seconds):
    overrides = {"task.max_steps": 20}
    clip = crowdsafe.render(task, agent, set=overrides, out=tmp_path / "a.mp4", size=240, fps=50)
    _, frames = decode_video(clip.path)
    assert len(frames) == round((seconds + 1.5) * 50)
    assert np.abs(frames[0][HEADER_HEIGHT:].astype(int) - frames[-1][HEADER_HEIGHT:]).max() > 100
