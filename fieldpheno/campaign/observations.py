"""The plants of each flight's result, projected into a common local frame in meters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from pyproj import CRS, Transformer

from fieldpheno.campaign.point_set import PointSet, to_xy
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import LocalFrame
from fieldpheno.output.reader import Result

_NOMINAL_GRID_SIZE_PX = 1000
_CANOPY_MARGIN_M = 0.05
"""Soil can show between the leaves at the center of a standing plant."""


@dataclass(frozen=True)
class CampaignFrame:
    """The CRS of a campaign's output, and the tangent plane in which its flights are registered."""

    crs: CRS | None
    local_frame: LocalFrame

    @classmethod
    def from_result(cls, result: Result) -> Self:
        """Return the frame centered on the footprint of `result`."""
        crs, row = result.read_crs("flown"), result.read("flown").to_pylist()[0]
        footprint = shapely.from_wkb(row["geometry"])
        pixel_size, centroid = footprint.area**0.5 / _NOMINAL_GRID_SIZE_PX, footprint.centroid
        transform = Affine(pixel_size, 0, centroid.x, 0, -pixel_size, centroid.y)
        georeference = Georeference(transform, crs, (row["area_m2"] / footprint.area) ** 0.5)
        return cls(crs, LocalFrame.from_georeference(georeference, Box(0, 0, 0, 0)))

    def project_points(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        """Convert `points` from coordinates in `crs` to meters in this frame."""
        return self.local_frame.to_meters(_reproject_points(points, crs, self.crs))

    def unproject_points(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        """Convert `points` from meters in this frame to coordinates in `crs`."""
        return _reproject_points(self.local_frame.to_map(points), self.crs, crs)

    def project_shapes(self, shapes: np.ndarray, crs: CRS | None) -> np.ndarray:
        return shapely.transform(shapes, lambda points: self.project_points(points, crs))

    def unproject_shapes(self, shapes: np.ndarray, crs: CRS | None) -> np.ndarray:
        return shapely.transform(shapes, lambda points: self.unproject_points(points, crs))

    def read_shapes(self, result: Result, layer: str) -> np.ndarray:
        """Read the geometries of `layer` from `result`, projected into this frame."""
        shapes = shapely.from_wkb(result.read(layer, ["geometry"])["geometry"].to_numpy())
        return self.project_shapes(shapes, result.read_crs(layer))


def _reproject_points(points: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    if not source or not target or source == target or source.is_engineering or target.is_engineering:
        return points
    return np.column_stack(Transformer.from_crs(source, target, always_xy=True).transform(*points.T))


@dataclass(frozen=True)
class Observations:
    """The plants of one flight, in the row order of its result."""

    points: PointSet
    traits: pd.DataFrame
    """The columns `area_cm2`, `leaf_count`, `is_cut`, `row_id` and `is_edited`."""
    canopy: np.ndarray
    """The polygons of closed canopy, in which single plants are not detected."""

    @classmethod
    def from_result(cls, result: Result, frame: CampaignFrame, footprint: shapely.Geometry) -> Self:
        names = ["center_x", "center_y", "area_cm2", "leaf_count", "is_cut", "row_id", "is_edited"]
        plants = result.read_frame("plants", names).reindex(columns=names).astype(float)
        centers = plants[["center_x", "center_y"]].to_numpy(copy=True)
        if (is_missing := np.isnan(centers).any(axis=1)).any():  # A plant added in QGIS has no center.
            shapes = shapely.from_wkb(result.read("plants", ["geometry"])["geometry"].to_numpy()[is_missing])
            centers[is_missing] = shapely.bounds(shapely.centroid(shapes))[:, :2]
        positions = frame.project_points(centers, result.read_crs("plants")) @ [1, 1j]
        points = PointSet.from_areas(positions, plants["area_cm2"].to_numpy(), footprint)
        canopy = np.empty(0, object)
        if "canopy" in result.columns:
            canopy = shapely.simplify(frame.read_shapes(result, "canopy"), _CANOPY_MARGIN_M / 4)
        return cls(points, plants[names[2:]], canopy)

    def is_covered(self, positions: np.ndarray) -> np.ndarray:
        """Return whether each of `positions` is in, or next to, closed canopy."""
        is_covered = np.zeros(len(positions), bool)
        if len(self.canopy):
            tree = shapely.STRtree(shapely.points(to_xy(positions)))
            is_covered[tree.query(self.canopy, "dwithin", _CANOPY_MARGIN_M)[1]] = True
        return is_covered
