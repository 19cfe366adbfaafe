"""Colors used by both the QGIS styles and the report."""

import numpy as np

LEAF, WEED, CHECKED, PLOT, UNKNOWN = "#ffffff", "#e8467c", "#00b4d8", "#333333", "#b8b8b8"
ROW, GAP, CANOPY = "#ffffff", "#ff3b1f", "#22a884"
TRACK_STATUS_COLORS = {"standing": "#3d8fe0", "lost": "#e0301e", "unknown": UNKNOWN}

# Yellow through green to blue, which stays ordered under color vision deficiency.
_RAMP = np.array([(253, 231, 37), (122, 209, 81), (34, 168, 132), (42, 120, 142), (65, 68, 135)])


def interpolate_ramp(fraction: float) -> str:
    """Return the hex color of the ramp at `fraction`, from 0 to 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(fraction, stops, channel)):02x}" for channel in _RAMP.T)
