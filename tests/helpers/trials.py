"""Top-down images of field trials with known plot centers."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tests.helpers.mosaics import NORTH, WEST, save_raster
from tests.helpers.plots import LEAF_RGB, SOIL_RGB, make_transform


@dataclass(frozen=True)
class Trial:
    """Lengths are in meters. Pairs are (along the sown rows, across them), which is (rows, columns)."""

    counts: tuple[int, int] = (4, 7)
    guard_counts: tuple[int, int] = (0, 0)
    length: float = 3
    alley: float = 1
    sown_row_count: int = 4
    row_spacing: float = 0.3
    side_gap: float = 0.4
    cover: float = 1
    """The width of a sown row, as a fraction of `row_spacing`."""
    vigors: np.ndarray | None = None
    """Each plot's factor on `cover`, including the guard plots. The default is random."""
    bare_fraction: float = 0
    plant_spacing: float = 0
    path_width: float = 0
    """The width of a path after the middle row of plots."""
    jitter: float = 0
    """The standard deviation of each plot's offset along its sown rows."""
    angle: float = 0
    skew: float = 0
    pixel_size: float = 0.1
    margin: float = 3
    has_surroundings: bool = False
    seed: int = 0

    @property
    def pitches(self):
        return np.array([self.length + self.alley, self.sown_row_count * self.row_spacing + self.side_gap])

    @property
    def extents(self):
        return self.pitches * (np.add(self.counts, np.multiply(self.guard_counts, 2))) + [self.path_width, 0]

    @property
    def basis(self):
        """The matrix from (along, across) to meters (right, down)."""
        along, across = np.radians([self.angle + self.skew, self.angle])
        return np.array([[-np.sin(along), np.cos(across)], [np.cos(along), np.sin(across)]])

    @property
    def image_size(self):
        return np.abs(self.basis) @ self.extents + 2 * self.margin

    def to_map(self, cells):
        """Convert fractional (row, column) positions among the plots to map coordinates."""
        offsets = (np.asarray(cells) + self.guard_counts) * self.pitches - self.extents / 2
        offsets[..., 0] += self.path_width * (np.asarray(cells)[..., 0] >= self.counts[0] // 2)
        return (offsets @ self.basis.T + self.image_size / 2) * [1, -1] + [WEST, NORTH]

    @property
    def centers(self):
        return self.to_map(np.moveaxis(np.indices(self.counts), 0, -1) + 0.5)

    @property
    def corners(self):
        return self.to_map(np.multiply([[0, 0], [0, 1], [1, 1], [1, 0]], self.counts))


def draw_random_trial(seed):
    rng = np.random.default_rng(seed)
    sown_row_count, row_spacing, side_gap = [
        (1, rng.uniform(0.5, 1), 0),
        (rng.integers(2, 5), rng.uniform(0.45, 0.8), rng.choice([0, rng.uniform(0.2, 0.8)])),
        (rng.integers(5, 9), rng.uniform(0.13, 0.25), rng.uniform(0.25, 0.7)),
    ][rng.integers(3)]
    trial = Trial(
        counts=(int(rng.integers(2, 11)), int(rng.integers(4, 17))),
        guard_counts=(int(rng.integers(2)), int(rng.integers(3))),
        length=rng.uniform(2, 7),
        alley=rng.uniform(0.5, 1.8),
        sown_row_count=int(sown_row_count),
        row_spacing=row_spacing,
        side_gap=side_gap,
        cover=rng.uniform(0.25, 1 if side_gap else 0.7),
        bare_fraction=rng.choice([0, 0.05, 0.15]),
        plant_spacing=rng.choice([0, rng.uniform(0.2, 0.45)]),
        jitter=0.08,
        angle=rng.uniform(0, 360),
        skew=rng.choice([0, rng.uniform(-4, 4)]),
        pixel_size=rng.uniform(0.04, 0.12),
        margin=rng.uniform(1, 15),
        has_surroundings=rng.random() < 0.6,
        seed=seed,
    )
    return replace(trial, path_width=rng.uniform(1, 4)) if rng.random() < 0.15 else trial


def render_cover(trial):
    """Return the vegetation fraction of each pixel."""
    rng = np.random.default_rng(trial.seed)
    width, height = np.round(trial.image_size / trial.pixel_size).astype(int)
    y, x = (np.indices((2 * height, 2 * width), np.float32) + 0.5) * np.float32(trial.pixel_size / 2)

    def make_noise(size_m):
        shape = np.ceil(trial.image_size[::-1] / size_m).astype(int) + 1
        return cv2.resize(
            rng.standard_normal(shape, np.float32), x.shape[::-1], interpolation=cv2.INTER_CUBIC
        )

    offsets = x - float(trial.image_size[0] / 2), y - float(trial.image_size[1] / 2)
    along, across = (
        a * offsets[0] + b * offsets[1] + extent / 2
        for (a, b), extent in zip(np.linalg.inv(trial.basis).tolist(), trial.extents.tolist(), strict=True)
    )
    distance = np.maximum(
        np.maximum(-along, along - trial.extents[0]), np.maximum(-across, across - trial.extents[1])
    )
    path_start = (trial.counts[0] // 2 + trial.guard_counts[0]) * trial.pitches[0]
    along = along - np.clip(along - path_start, 0, trial.path_width)
    (row, along), (column, across) = np.divmod(along, trial.pitches[0]), np.divmod(across, trial.pitches[1])
    vigors = rng.uniform(0.55, 1.1, (256, 256)) * (rng.random((256, 256)) >= trial.bare_fraction)
    if trial.vigors is not None:
        vigors[: len(trial.vigors), : trial.vigors.shape[1]] = trial.vigors
    index = row.astype(int) % 256, column.astype(int) % 256
    along = along - trial.pitches[0] / 2 + rng.normal(0, trial.jitter, vigors.shape)[index]
    sown_row = (across - trial.side_gap / 2) / trial.row_spacing
    half_width = trial.cover / 2 * vigors[index] * (1 + 0.25 * make_noise(0.4) + 0.1 * make_noise(12))
    if trial.plant_spacing:
        half_width *= 1.3 * np.abs(np.cos(np.pi * along / trial.plant_spacing)) ** 0.7
    is_green = (np.abs(sown_row % 1 - 0.5) < half_width) & (sown_row > 0) & (sown_row < trial.sown_row_count)
    is_green &= (np.abs(along) < trial.length / 2) & (distance < 0)
    if trial.has_surroundings:
        angle = rng.choice([np.radians(trial.angle), rng.uniform(0, np.pi)])
        row_crop = (x * np.cos(angle) + y * np.sin(angle)) / rng.uniform(
            0.4, 1
        ) % 1 < 0.5 + 0.15 * make_noise(0.5)
        fields = np.where(offsets[0] * rng.normal() > offsets[1] * rng.normal(), row_crop, make_noise(1) > -1)
        is_green |= fields & (distance > rng.uniform(1, 4))
    is_green |= make_noise(0.25) > 2.4
    return cv2.resize(is_green.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)


def save_trial(path, trial, is_multispectral=False, **profile):
    """Save `trial` as RGB, or as unnamed blue, green, red, red edge and near-infrared reflectances."""
    cover, rng = render_cover(trial)[..., None], np.random.default_rng(trial.seed)
    soil, leaf = ([8, 11, 14, 18, 22], [3, 8, 4, 22, 45]) if is_multispectral else (SOIL_RGB, LEAF_RGB)
    pixels = (soil + cover * np.subtract(leaf, soil)) * rng.normal(1, 0.06, cover.shape)
    pixels *= rng.normal(1, 0.02, pixels.shape)
    pixels = (pixels / 100).astype(np.float32) if is_multispectral else pixels.clip(0, 255).astype(np.uint8)
    return save_raster(path, pixels, transform=make_transform(trial.pixel_size), **profile)
