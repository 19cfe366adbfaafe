"""Local surface descriptors: linearity, planarity, thickness and verticality."""

import numpy as np
from numba import njit

RADII = (1.3, 2.4)
"""In units of the cell size."""
_DESCRIPTORS_PER_RADIUS = 11
DESCRIPTOR_COUNT = _DESCRIPTORS_PER_RADIUS * len(RADII)


def compute_surface_descriptors(
    points: np.ndarray, weights: np.ndarray, cells: np.ndarray, centers: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Return the descriptors of the points in each cell's `neighbors` (-1 is padding).

    Lengths are in cells.
    """
    order = np.argsort(cells, kind="stable")
    starts = np.concatenate([[0], np.cumsum(np.bincount(cells))])
    return _compute_descriptors(np.column_stack([points, weights])[order], starts, centers, neighbors)


@njit(cache=True, nogil=True, fastmath=True)
def _compute_descriptors(
    points: np.ndarray, starts: np.ndarray, centers: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    descriptors = np.zeros((len(centers), len(RADII), _DESCRIPTORS_PER_RADIUS), np.float32)
    patch = np.empty((neighbors.shape[1] * np.diff(starts).max(), 4))
    for cell in range(len(centers)):
        for radius_index, radius in enumerate(RADII):
            count = 0
            for neighbor in neighbors[cell]:
                if neighbor < 0:
                    break
                for point in range(starts[neighbor], starts[neighbor + 1]):
                    kernel_weight = 1.0
                    for axis in range(3):
                        patch[count, axis] = (points[point, axis] - centers[cell, axis]) / radius
                        kernel_weight -= patch[count, axis] ** 2
                    if kernel_weight > 0:
                        patch[count, 3] = kernel_weight * points[point, 3]
                        count += 1
            if count:
                _compute_patch_descriptor(patch[:count], descriptors[cell, radius_index])
    return descriptors.reshape(len(centers), DESCRIPTOR_COUNT)


@njit(inline="always")
def _compute_patch_descriptor(patch: np.ndarray, descriptor: np.ndarray) -> None:
    """Fill `descriptor` from `patch`, whose rows are x, y, z and weight.

    It uses scalar arithmetic, since one LAPACK call would cost more than the whole function.
    """
    mass = mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
    for row in range(len(patch)):
        x, y, z, w = patch[row, 0], patch[row, 1], patch[row, 2], patch[row, 3]
        mass, mx, my, mz = mass + w, mx + w * x, my + w * y, mz + w * z
        xx, xy, xz = xx + w * x * x, xy + w * x * y, xz + w * x * z
        yy, yz, zz = yy + w * y * y, yz + w * y * z, zz + w * z * z
    mx, my, mz = mx / mass, my / mass, mz / mass
    xx, xy, xz = xx / mass - mx * mx, xy / mass - mx * my, xz / mass - mx * mz
    yy, yz, zz = yy / mass - my * my, yz / mass - my * mz, zz / mass - mz * mz
    # Power iteration finds the principal axis. It starts vertical, which an isotropic patch then keeps.
    ax, ay, az, max_eigenvalue = 0.0, 0.0, 1.0, 0.0
    for _ in range(10):
        ax, ay, az = xx * ax + xy * ay + xz * az, xy * ax + yy * ay + yz * az, xz * ax + yz * ay + zz * az
        max_eigenvalue = np.sqrt(ax * ax + ay * ay + az * az) + 1e-12
        ax, ay, az = ax / max_eigenvalue, ay / max_eigenvalue, az / max_eigenvalue
    residual_variance = max(xx + yy + zz - max_eigenvalue, 0.0)
    squares = (
        xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz) - max_eigenvalue * max_eigenvalue
    )
    eigenvalue_gap = min(
        np.sqrt(max(2 * squares - residual_variance * residual_variance, 0.0)), residual_variance
    )
    radial = core = 0.0
    for row in range(len(patch)):
        x, y, z, w = patch[row, 0] - mx, patch[row, 1] - my, patch[row, 2] - mz, patch[row, 3] / mass
        squared = max(x * x + y * y + z * z - (x * ax + y * ay + z * az) ** 2, 0.0)
        radial += w * np.sqrt(squared)
        core += w * max(1 - 2 * squared / (residual_variance + 1e-6), 0.0)
    axial_offset = mx * ax + my * ay + mz * az
    descriptor[0], descriptor[1], descriptor[2] = (
        np.sqrt(max_eigenvalue),
        np.sqrt((residual_variance + eigenvalue_gap) / 2),
        np.sqrt((residual_variance - eigenvalue_gap) / 2),
    )
    descriptor[3], descriptor[4], descriptor[5] = abs(az), np.sqrt(max(zz, 0.0)), mz
    descriptor[6], descriptor[7] = (
        abs(axial_offset),
        np.sqrt(max(mx * mx + my * my + mz * mz - axial_offset * axial_offset, 0.0)),
    )
    descriptor[8], descriptor[9], descriptor[10] = (
        radial / np.sqrt(residual_variance + 1e-6),
        core,
        np.log1p(mass) / 4,
    )
