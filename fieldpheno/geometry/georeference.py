"""Conversion between pixel and map coordinates, and the geodesic size of pixels."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from pyproj import CRS, Transformer
from pyproj.crs import GeographicCRS

_DIFFERENCE_STEP_PX = 16
"""Large enough to exceed the rounding error of degrees, and small enough for any projection to be linear."""


@dataclass(frozen=True)
class Georeference:
    """The map coordinates of a pixel grid, in which the center of the first pixel is (0.5, 0.5)."""

    transform: Affine
    """From (column, row) to map coordinates."""
    crs: CRS | None = None
    meters_per_unit: float = 1.0
    """The length of a map unit if `is_on_earth` is false. The y axis is then treated as north."""

    @property
    def is_on_earth(self) -> bool:
        return self.crs is not None and (self.crs.is_projected or self.crs.is_geographic)

    def to_map(self, rows: ArrayLike, columns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the map x and y of the grid positions (`rows`, `columns`)."""
        return _apply_transform(self.transform, columns, rows)

    def to_grid(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the fractional rows and columns of the map positions (`x`, `y`)."""
        columns, rows = _apply_transform(~self.transform, x, y)
        return rows, columns

    def transform_grid(self, to_old_grid: Affine) -> Self:
        """Return the georeference of a new grid, given the transform from that grid to this one."""
        return replace(self, transform=self.transform @ to_old_grid)

    def compute_meters_per_pixel(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """Return (n, 2, 2) matrices that map a (column, row) step at n positions to (east, north) meters."""
        rows, columns = np.atleast_1d(rows), np.atleast_1d(columns)
        if self.crs is None or not self.is_on_earth:
            steps = np.reshape(self.transform[:6], (2, 3))[:, :2]
            return np.tile(steps * self.meters_per_unit, (len(rows), 1, 1))
        to_degrees, ellipsoid = _create_geographic_transformer(self.crs), self.crs.get_geod()
        assert ellipsoid is not None
        # Axis 0 is the position itself, the position offset in columns, and the position offset in rows.
        x, y = self.to_map(
            rows + _DIFFERENCE_STEP_PX * np.c_[[0, 0, 1]], columns + _DIFFERENCE_STEP_PX * np.c_[[0, 1, 0]]
        )
        longitudes, latitudes = to_degrees.transform(x, y)
        azimuths, _, meters = ellipsoid.inv(
            longitudes[[0, 0]], latitudes[[0, 0]], longitudes[1:], latitudes[1:]
        )
        directions = np.stack([np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))])
        return np.moveaxis(directions * meters / _DIFFERENCE_STEP_PX, -1, 0)


def _apply_transform(transform: Affine, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d, e, f = transform[:6]
    x, y = np.asarray(x, float), np.asarray(y, float)
    return a * x + b * y + c, d * x + e * y + f


@lru_cache
def _create_geographic_transformer(crs: CRS) -> Transformer:
    """Return a transformer to longitude and latitude on the datum of `crs`, which needs no shift grid."""
    assert crs.geodetic_crs is not None
    return Transformer.from_crs(crs.to_2d(), GeographicCRS(datum=crs.geodetic_crs.datum), always_xy=True)
