"""The colors of all frames and figures. The agents' palette suits color-blind readers."""

AGENT_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000"),  # Okabe and Ito's.
    *("#8c6d31", "#6a51a3"),
)
COLLISION_COLOR, WARNING_COLOR, SUCCESS_COLOR = "#d55e00", "#f0c442", "#007a59"
TEXT_COLOR, MUTED_COLOR, BORDER_COLOR, BACKGROUND_COLOR = "#1c2430", "#66707d", "#e4e7eb", "#ffffff"
PEDESTRIAN_COLOR, PEDESTRIAN_EDGE_COLOR, TRAIL_COLOR = "#c3c9d1", "#6f7985", "#aab1bb"
OBSTACLE_COLOR, WALL_COLOR, LIDAR_COLOR = "#dfe3e8", "#3d4653", "#cc79a7"
FLOOR_COLOR, HEADER_COLOR = "#f0f2f4", "#f6f7f9"


def get_agent_color(index: int) -> str:
    """Return the color of agent number `index`. The palette repeats."""
    return AGENT_COLORS[index % len(AGENT_COLORS)]
