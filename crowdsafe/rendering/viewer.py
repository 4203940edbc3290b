"""Gymnasium's `rgb_array` and `human` render modes for crowds, drawn like video frames."""

import os
from collections import deque

import numpy as np

from crowdsafe.rendering.crowd import ROBOT_TRAIL_SECONDS
from crowdsafe.rendering.frames import FrameRenderer, to_rgb_array
from crowdsafe.rendering.primitives import pygame
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import COLLISION, WALL
from crowdsafe.trajectory.trajectory import (
    Snapshot,
    Trajectory,
    build_trajectory,
    capture_crowd_snapshots,
)

VIEW_SIZE, WINDOW_FPS, MAX_WINDOW_PANELS = 480, 32, 4


class Viewer:
    """Records the recent steps of `simulator`, and draws them in render `mode`."""

    def __init__(self, simulator: Simulator, mode: str) -> None:
        self._simulator, self._has_window = simulator, mode == "human"
        self._time_step, count = simulator.scenario.world.time_step, simulator.num_worlds
        self._buffers: list[deque[Snapshot]] = [
            deque(maxlen=int(ROBOT_TRAIL_SECONDS / self._time_step) + 2)
            for _ in range(min(count, MAX_WINDOW_PANELS) if self._has_window else count)
        ]
        self._steps = np.zeros(count)
        self._renderer: FrameRenderer | None = None

    def __getstate__(self) -> dict[str, object]:
        """Omit pygame's objects, which cannot be copied. A copy creates them again."""
        return vars(self) | dict.fromkeys(["_renderer", "_window", "_clock"])

    def record_step(self, observation: Observation) -> None:
        """Record the state and its `observation` after a reset or step, and update the window."""
        steps = self._simulator.get_episode_state("steps")
        snapshots = capture_crowd_snapshots(self._simulator, observation, len(self._buffers))
        for world, buffer in enumerate(self._buffers):
            if steps[world] == 0:
                buffer.clear()
            if steps[world] == 0 or steps[world] > self._steps[world]:
                buffer.append(snapshots[world])
        self._steps = steps
        if self._has_window:
            self._animate_last_step(self._build_trajectories())

    def render_frames(self) -> tuple[np.ndarray, ...] | None:
        """Return a uint8 image (height, width, 3) of each world, or None in `human` mode."""
        if self._has_window:
            return None
        trajectories = self._build_trajectories()
        self._renderer = self._renderer or FrameRenderer(trajectories[:1], VIEW_SIZE, fit=False)
        return tuple(
            to_rgb_array(self._renderer.draw(0, trajectory, trajectory.end_time))
            for trajectory in trajectories
        )

    def close(self) -> None:
        """Close the window, if one is open."""
        if self._has_window and self._renderer:
            pygame.display.quit()
        self._renderer = None

    def _build_trajectories(self) -> list[Trajectory]:
        get_state = self._simulator.get_episode_state
        episodes = self._simulator.get_episode_indices()
        outcomes, contact_times = get_state("outcome"), get_state("contact_time")
        collided, collided_indices = outcomes == COLLISION, get_state("collided_index")
        hit_pedestrian = collided & (collided_indices != WALL)
        return [
            build_trajectory(
                buffer,
                name="robot",
                scenario=self._simulator.scenario,
                episode=int(episodes[world]),
                time_step=self._time_step,
                outcome=int(outcomes[world]),
                contact_time=float(contact_times[world]) if collided[world] else None,
                collided_pedestrian=int(collided_indices[world]) if hit_pedestrian[world] else None,
                start_time=(self._steps[world] + 1 - len(buffer)) * self._time_step,
            )
            for world, buffer in enumerate(self._buffers)
        ]

    def _animate_last_step(self, trajectories: list[Trajectory]) -> None:
        """Show the last step in real time. The first call opens the window."""
        if not self._renderer:
            self._renderer = FrameRenderer(trajectories, VIEW_SIZE, fit=False)
            pygame.display.init()
            if pygame.display.get_driver() in ("x11", "offscreen"):  # Other drivers need OpenGL.
                # Once Mesa has loaded its LLVM, torch's import of Triton segfaults.
                os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
            pygame.display.set_caption("crowdsafe")
            self._window = pygame.display.set_mode(self._renderer.surface.size)
            self._clock = pygame.time.Clock()
        frame_count = max(round(self._time_step * WINDOW_FPS), 1)
        for time_before_end in np.linspace(self._time_step, 0, frame_count + 1)[1:]:
            for index, trajectory in enumerate(trajectories):
                self._renderer.draw(index, trajectory, trajectory.end_time - time_before_end)
            self._window.blit(self._renderer.surface)
            pygame.event.pump()
            pygame.display.flip()
            self._clock.tick(frame_count / self._time_step)
