"""The mosaic and the elevation models of a result, reopened as its run used them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from fieldpheno.errors import ElevationError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.local_frame import LocalFrame
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.mosaic.source import Layout
from fieldpheno.output.reader import Result
from fieldpheno.traits.heights import HeightSampler
from fieldpheno.traits.terrain import TerrainEstimate

_BLOCK_SIZE_PX = 2048
_MAX_BAND_AREA_PX = 2**24


@dataclass(frozen=True)
class Imagery:
    """Opens each file on first use."""

    result: Result

    @cached_property
    def native_mosaic(self) -> Mosaic:
        return self.result.open_mosaic()

    @cached_property
    def mosaic(self) -> Mosaic:
        """The mosaic at the working resolution of the run."""
        gsd_mm = self.result.info.get("working_gsd_mm") or self.native_mosaic.gsd_mm
        is_native = np.isclose(gsd_mm, self.native_mosaic.gsd_mm)
        return self.native_mosaic if is_native else self.native_mosaic.resample_to(gsd_mm, gsd_mm)

    @cached_property
    def local_frame(self) -> LocalFrame:
        return LocalFrame.from_georeference(self.mosaic.georeference, self.mosaic.bounds)

    @cached_property
    def height_sampler(self) -> HeightSampler | None:
        settings = self.result.info["settings"]
        if not settings.get("dsm"):
            return None
        dtm_path = self._find_input(settings["dtm"]) if settings.get("dtm") else None
        dsm_path = self._find_input(settings["dsm"])
        return HeightSampler.from_files(dsm_path, dtm_path, self.mosaic, settings.get("dsm_unit"))

    @cached_property
    def terrain(self) -> TerrainEstimate:
        """The terrain under `height_sampler`. It depends on the bare soil of the entire mosaic."""
        sampler, mosaic = self.height_sampler, self.mosaic
        assert sampler is not None
        return sampler.estimate_terrain_levels(
            sampler.sum_bare_elevations(mosaic.read(block), block, block) for block in self._split_mosaic()
        )

    def iterate_windows(self, polygons: PolygonEdges) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield disjoint boxes of bounded size that cover `polygons`, with the indices of those in each."""
        tree = shapely.STRtree(shapely.box(*polygons.bounds.T))
        for block in self._split_mosaic():
            indices = np.sort(tree.query(shapely.box(block.left, block.top, block.right, block.bottom)))
            if len(indices):
                window = Box.from_points(polygons.bounds[indices].reshape(-1, 2)) & block
                if window.area:
                    yield window, indices

    def _split_mosaic(self) -> Iterator[Box]:
        bounds = self.mosaic.bounds
        if self.mosaic.metadata.source.layout is Layout.TILES:
            return bounds.split(Size(_BLOCK_SIZE_PX, _BLOCK_SIZE_PX))
        return bounds.split(Size(bounds.width, max(_MAX_BAND_AREA_PX // bounds.width, 1)))

    def _find_input(self, stored_path: str) -> Path:
        """Return the file `stored_path`, at its position relative to the mosaic if both were moved."""
        candidates = [Path(stored_path)]
        if Path(stored_path).drive == (source := Path(self.result.info["source"])).drive:
            relative_path = os.path.relpath(stored_path, source.parent)
            candidates.insert(0, self.native_mosaic.path.parent / relative_path)
        for path in candidates:
            if path.exists():
                return path
        raise ElevationError(
            f"{self.result.path} has heights from {stored_path}, which no longer exists. Restore that file."
        )
