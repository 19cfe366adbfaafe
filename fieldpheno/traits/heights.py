"""Plant and plot heights from a surface model (DSM), the visible soil and an optional terrain model (DTM)."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import shapely

from fieldpheno.geometry.box import Box
from fieldpheno.geometry.scanlines import PolygonEdges, expand_spans
from fieldpheno.mosaic.elevation import Elevation, ElevationReader, open_elevations
from fieldpheno.mosaic.normalization import Patch
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.traits.terrain import MAX_HEIGHT_M, TERRAIN_CELL_MM, TerrainEstimate, estimate_terrain
from fieldpheno.traits.zonal_statistics import is_green

logger = logging.getLogger(__name__)

_MAX_CELL_COUNT = 2**22
_MAX_DTM_OFFSET_M = 0.15
"""A larger correction of the DTM is reported as a warning."""
_CLOSED_CANOPY_COVER = 0.8
_MIN_CANOPY_HEIGHT_M = 0.05
_MAX_UNVERIFIED_HEIGHT_M = 5
_MIN_SUNKEN_FRACTION = 0.05
_SUM_COLUMNS = ("elevation_sum", "bare_count", "sample_sum", "sample_count")

SAMPLE_STEP_MM = 10
PLANT_QUANTILE = 0.95
PLOT_TOP_FRACTION = 0.1
"""The height of a plot is the value that this fraction of its canopy exceeds."""
_MIN_COVER_FRACTION = 0.05
_MAX_UNKNOWN_FRACTION = 0.5
"""A plot has no height if this fraction of its samples has no terrain or an implausible height."""
_MAX_PLOT_SAMPLE_COUNT = 2**20
"""A larger plot is sampled with a larger step."""


@dataclass(frozen=True)
class HeightSampler:
    """Samples `dsm`, minus `dtm` if there is one. Shapes are in the mosaic's (column, row) coordinates."""

    dsm: Elevation
    dtm: Elevation | None
    bounds: Box
    step_px: int
    """The distance between samples."""
    cell_px: int
    """The size of a terrain cell."""

    @classmethod
    def from_files(
        cls, dsm_path: Path, dtm_path: Path | None, mosaic: Mosaic, unit: str | None = None
    ) -> Self:
        """Open the elevation models. `unit` (m, cm, mm or ft) overrides the DSM's vertical unit."""
        bounds = mosaic.bounds
        step_px = max(round(SAMPLE_STEP_MM / mosaic.gsd_mm), 1)
        cell_px = max(round(TERRAIN_CELL_MM / mosaic.gsd_mm), ceil((bounds.area / _MAX_CELL_COUNT) ** 0.5))
        dsm, dtm = open_elevations(dsm_path, dtm_path, mosaic.georeference, bounds, unit)
        return cls(dsm, dtm, bounds, step_px, cell_px)

    def sum_bare_elevations(self, patch: Patch, window: Box, block: Box) -> pa.Table:
        """Return the count and the elevation sum of the bare samples, and of all, per cell in `block`.

        `patch` covers `window`. A sample is bare if its pixel is not green.
        """
        step = self.step_px
        edges = (block.top, block.left, block.bottom, block.right)
        sample_box = Box(*(ceil((edge - step // 2) / step) for edge in edges))
        rows = np.arange(sample_box.top, sample_box.bottom)[:, None] * step + step // 2
        columns = np.arange(sample_box.left, sample_box.right) * step + step // 2
        with self._open_reader() as read_elevations:
            elevations = read_elevations(sample_box, step)
        patch_index = rows - window.top, columns - window.left
        is_known = ~np.isnan(elevations) & (True if patch.valid is None else patch.valid[patch_index])
        is_bare = is_known & ~is_green(patch, patch_index)
        cell_rows, row_starts = np.unique(rows // self.cell_px, return_index=True)
        cell_columns, column_starts = np.unique(columns // self.cell_px, return_index=True)

        def sum_by_cell(values: np.ndarray) -> np.ndarray:
            row_sums = np.add.reduceat(values, row_starts, axis=0, dtype=float)
            return np.add.reduceat(row_sums, column_starts, axis=1).ravel()

        return pa.table(
            {
                "row": np.repeat(cell_rows, len(cell_columns)),
                "column": np.tile(cell_columns, len(cell_rows)),
                "elevation_sum": sum_by_cell(np.where(is_bare, elevations, 0)),
                "bare_count": sum_by_cell(is_bare),
                "sample_sum": sum_by_cell(np.where(is_known, elevations, 0)),
                "sample_count": sum_by_cell(is_known),
            }
        )

    def estimate_terrain_levels(self, bare_sums: Iterable[pa.Table]) -> TerrainEstimate:
        """Return the terrain from the blocks' `bare_sums`, as an offset from the DTM if there is one."""
        totals = np.zeros(
            (len(_SUM_COLUMNS), *(ceil(size_px / self.cell_px) for size_px in self.bounds.shape))
        )
        for table in bare_sums:
            rows, columns = table["row"].to_numpy(), table["column"].to_numpy()
            totals[:, rows, columns] += [table[name].to_numpy() for name in _SUM_COLUMNS]
        bare_elevation_sums, bare_counts, sample_sums, sample_counts = totals
        with np.errstate(invalid="ignore"):
            bare_levels = np.where(4 * bare_counts > sample_counts, bare_elevation_sums / bare_counts, np.nan)
            surface_levels = sample_sums / sample_counts
        levels = estimate_terrain(bare_levels, is_relative=self.dtm is not None)
        heights_m = (heights_m := surface_levels - levels)[~np.isnan(heights_m)]
        # Flowers, shadows and dry leaves in a closed canopy are not green, but lie at the canopy's level.
        is_closed = bare_counts.sum() < (1 - _CLOSED_CANOPY_COVER) * sample_counts.sum()
        if not heights_m.size or (is_closed and np.median(heights_m) < _MIN_CANOPY_HEIGHT_M):
            return TerrainEstimate(
                np.full((1, 1), self._resolve_hidden_terrain(surface_levels)), self.cell_px
            )
        if self.dtm and _is_canopy_below_terrain(surface_levels - levels, np.isnan(bare_levels)):
            logger.warning(
                "%s puts the canopy below the terrain in %s, so heights are NULL. "
                "Check that --dsm and --dtm are not swapped.",
                *(self.dsm.path.name, self.dtm.path.name),
            )
            return TerrainEstimate(np.full((1, 1), np.nan), self.cell_px)
        if np.mean(heights_m > MAX_HEIGHT_M) > 0.1:
            logger.warning(
                "%s is more than %d m above the soil in places, where heights are NULL. "
                "If its values are not in %s, add --dsm-unit.",
                *(self.dsm.path.name, MAX_HEIGHT_M, self.dsm.unit),
            )
        if self.dtm:
            offset_m = np.median(levels[sample_counts > 0])
            logger.log(
                logging.WARNING if abs(offset_m) > _MAX_DTM_OFFSET_M else logging.INFO,
                "Bare soil is offset by %+.0f cm from %s. Heights are corrected for the offset.",
                *(100 * offset_m, self.dtm.path.name),
            )
        return TerrainEstimate(levels, self.cell_px)

    def _resolve_hidden_terrain(self, surface_levels: np.ndarray) -> float:
        """Return the terrain level if no soil is visible: that of a plausible DTM, or else NaN."""
        if np.isnan(surface_levels).all():
            names = " or ".join(model.path.name for model in (self.dsm, self.dtm) if model)
            logger.warning("%s has no data in the imaged area, so heights are NULL.", names)
            return np.nan
        if self.dtm is None:
            logger.warning("%s has no bare soil to estimate the terrain. Add --dtm.", self.dsm.path.name)
            return np.nan
        height_m = np.nanmedian(surface_levels)
        if -_MIN_CANOPY_HEIGHT_M < height_m < _MAX_UNVERIFIED_HEIGHT_M:
            logger.warning("No soil is visible, so the level of %s cannot be verified.", self.dtm.path.name)
            return 0
        logger.warning(
            "The canopy is offset by %+.1f m from %s, and no soil is visible to correct that, so heights are "
            "NULL. Include bare soil in the mosaic, or level both models with ground control points.",
            *(height_m, self.dtm.path.name),
        )
        return np.nan

    def measure_plant_tops(self, shapes: np.ndarray) -> np.ndarray:
        """Return the top elevation of each of `shapes` in meters, before the terrain is subtracted."""
        tops = np.full(len(shapes), np.nan)
        if not len(shapes):
            return tops
        shapes = shapely.transform(shapes, lambda points: points / self.step_px)
        # Small shapes are dilated, so that even a thin seedling contains a sample.
        is_small = shapely.area(shapes) < 8
        shapes[is_small] = shapely.buffer(shapes[is_small], 0.75, quad_segs=2)
        with self._open_reader() as read_elevations:
            plant_indices, _, _, values = self._sample_shapes(shapes, read_elevations, self.step_px)
        values = values[np.lexsort((values, plant_indices))]
        sampled_indices, counts = np.unique(plant_indices, return_counts=True)
        ranks = np.rint(PLANT_QUANTILE * (counts - 1)).astype(int)
        tops[sampled_indices] = values[np.cumsum(counts) - counts + ranks]
        return tops

    def measure_plot_heights(
        self, shapes: np.ndarray, cover_fractions: np.ndarray, terrain: TerrainEstimate
    ) -> np.ndarray:
        """Return the canopy heights and the mean heights of `shapes` in meters, as two rows.

        Both are NaN for a plot whose entry in `cover_fractions` is NaN.
        """
        heights = np.full((len(shapes), 2), np.nan)
        with self._open_reader() as read_elevations:
            for index in np.flatnonzero(~np.isnan(cover_fractions)):
                step = max(self.step_px, ceil((shapes[index].envelope.area / _MAX_PLOT_SAMPLE_COUNT) ** 0.5))
                shape = shapely.transform(shapes[[index]], lambda points, step=step: points / step)
                _, rows, columns, values = self._sample_shapes(shape, read_elevations, step)
                values = terrain.compute_heights_m(values, (rows + 0.5) * step, (columns + 0.5) * step)
                if np.isnan(values).sum() < _MAX_UNKNOWN_FRACTION * len(values):
                    values = values[~np.isnan(values)]
                    quantile = 1 - PLOT_TOP_FRACTION * max(cover_fractions[index], _MIN_COVER_FRACTION)
                    heights[index] = np.quantile(values, quantile), values.mean()
        return heights.T

    @contextmanager
    def _open_reader(self) -> Iterator[ElevationReader]:
        with self.dsm.open_reader() as read_dsm:
            if self.dtm is None:
                yield read_dsm
                return
            with self.dtm.open_reader() as read_dtm:
                yield lambda box, step: read_dsm(box, step) - read_dtm(box, step)

    def _sample_shapes(
        self, shapes: np.ndarray, read_elevations: ElevationReader, step: int
    ) -> tuple[np.ndarray, ...]:
        """Return the shape index, row, column and elevation of each valid sample, in units of `step`."""
        left, top, right, bottom = shapely.total_bounds(shapes).astype(int)
        sample_bounds = Box(0, 0, *(ceil(size_px / step) for size_px in self.bounds.shape))
        box = Box(top, left, bottom + 1, right + 1) & sample_bounds
        spans = PolygonEdges.from_shapes(shapes).compute_spans(np.arange(len(shapes)), box)
        shape_indices, rows, columns = expand_spans(spans)
        values = read_elevations(box, step)[rows, columns]
        is_known = ~np.isnan(values)
        return tuple(array[is_known] for array in (shape_indices, rows + box.top, columns + box.left, values))


def _is_canopy_below_terrain(heights_m: np.ndarray, is_canopy: np.ndarray) -> bool:
    """Return whether most cells of `is_canopy`, and more than a few of all, have a negative height."""
    is_known = ~np.isnan(heights_m)
    sunken_count = np.sum(is_canopy & (heights_m < -_MIN_CANOPY_HEIGHT_M))
    return bool(sunken_count > max(np.sum(is_canopy & is_known) / 2, _MIN_SUNKEN_FRACTION * is_known.sum()))
