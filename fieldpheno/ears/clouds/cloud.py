"""A point cloud with its per-point fields, and its orientation."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from fieldpheno.ears.voxels import Voxels, voxelize
from fieldpheno.errors import CloudError, ConfigError

Columns = dict[str, np.ndarray]

MIN_VOXEL_COUNT = 64
MAX_VOXEL_COUNT = 3_000_000
"""About 200 adjacent plants, at any scan density."""

_AXES = {
    sign + name: axis * (-1 if sign == "-" else 1)
    for name, axis in zip("xyz", np.eye(3), strict=True)
    for sign in ("", "+", "-")
}


@dataclass(frozen=True)
class Cloud:
    name: str
    """The name used in messages."""
    points: np.ndarray
    fields: Columns

    def __post_init__(self) -> None:
        if not len(self.points):
            raise CloudError(f"{self.name} contains no points. Export it again.")
        invalid_indices = np.flatnonzero(~np.isfinite(self.points).all(axis=1))
        if len(invalid_indices):
            raise CloudError(
                f"{self.name}: {len(invalid_indices):,} of {len(self.points):,} points have a coordinate "
                f"that is missing or not finite, the first being point {invalid_indices[0] + 1:,}. "
                "Remove them, or export the cloud again."
            )

    def voxelize(self, rotation: np.ndarray) -> Voxels:
        """Return the voxels of `points @ rotation`, and raise `CloudError` for too few or too many."""
        voxels = voxelize(self.points @ rotation)
        if len(voxels.centers) < MIN_VOXEL_COUNT:
            raise CloudError(
                f"{self.name} has too few distinct points for a plant. Export it at a higher density."
            )
        if len(voxels.centers) > MAX_VOXEL_COUNT:
            raise CloudError(
                f"{self.name} is larger than about 200 plants. Check --up, or split it into parts."
            )
        return voxels


def compute_upright_rotation(up: str) -> np.ndarray:
    """Return the rotation matrix for which `points @ rotation` has z up.

    `up` is an axis such as `-y`, or a direction such as `0.1,-0.9,0.3`.
    """
    try:
        direction = _AXES[up.lower()] if up.lower() in _AXES else np.array(up.split(","), float)
        return Rotation.align_vectors(np.asarray_chkfinite(direction), [0, 0, 1])[0].as_matrix()
    except ValueError as error:
        raise ConfigError(
            f"--up cannot be {up}. Use x, y, z, -x, -y, -z, or a direction such as 0.1,-0.9,0.3."
        ) from error
