"""Streaming of frames to an MP4 or GIF file through ffmpeg."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from imageio_ffmpeg import get_ffmpeg_exe

from crowdsafe.rendering.primitives import pygame

MP4_OPTIONS = (
    *("-c:v", "libx264", "-preset", "superfast", "-tune", "animation", "-crf", "23"),
    *("-pix_fmt", "yuv420p", "-colorspace", "smpte170m", "-movflags", "+faststart"),
)
_LOSSLESS_OPTIONS = "-c:v", "libx264rgb", "-preset", "ultrafast", "-qp", "0"


def write_video(
    frames: Iterable[pygame.Surface], size: tuple[int, int], fps: int, path: Path
) -> None:
    """Encode `frames` one at a time, so that memory use does not depend on their number.

    Args:
        frames: 32-bit surfaces.
        size: Their width and height in pixels. MP4 needs even numbers.
        fps: Frames per second.
        path: The output file: a GIF if it ends in .gif, and otherwise an MP4.

    Raises:
        OSError: If ffmpeg fails.
    """
    source = f"-f rawvideo -pix_fmt bgr0 -s {size[0]}x{size[1]} -r {fps} -i -".split()
    target = f"file:{path}"  # The prefix stops ffmpeg parsing a name as an option or a protocol.
    if path.suffix.lower() != ".gif":
        _run_ffmpeg(*source, *MP4_OPTIONS, target, frames=frames)
        return
    # Generating and applying the palette in one pass would hold every frame in memory.
    with TemporaryDirectory() as directory:
        video, palette = Path(directory, "lossless.mkv"), Path(directory, "palette.png")
        outputs = *_LOSSLESS_OPTIONS, video, "-vf", "palettegen=128", palette
        _run_ffmpeg(*source, *outputs, frames=frames)
        _run_ffmpeg(
            "-i", video, "-i", palette, "-lavfi", "paletteuse=dither=none", "-r", fps, target
        )


def _run_ffmpeg(*arguments: object, frames: Iterable[pygame.Surface] = ()) -> None:
    command = [get_ffmpeg_exe(), "-v", "error", "-y", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdin
        with suppress(BrokenPipeError):
            for frame in frames:
                process.stdin.write(frame.get_buffer())
        stderr = process.communicate()[1].decode(errors="replace")
    if process.returncode:
        raise OSError(f"ffmpeg failed: {' '.join(stderr.split()):.200}")
