"""Everything that follows from the positions of the crop plants: neighbors, rows, gaps and plot counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.geometry.local_frame import LocalFrame
from fieldpheno.geometry.spatial_index import find_nearest_neighbors
from fieldpheno.plots.statistics import compute_stand_traits
from fieldpheno.stand.spacing import RowLayout, find_row_layout

if TYPE_CHECKING:
    from fieldpheno.plots.layout import Plots


@dataclass(frozen=True)
class StandTables:
    plant_columns: pa.Table
    """`neighbour_cm`, `row_id` and, with plots, `plot_id`, in the order of the plants."""
    rows: pa.Table
    gaps: pa.Table
    plot_traits: pd.DataFrame | None
    """By plot index. Plots that were not imaged, or whose canopy is closed, have NaN."""


def measure_stand(
    plants: pd.DataFrame,
    local_frame: LocalFrame,
    footprint: pa.Table,
    canopy: Iterable[pa.Table],
    plots: Plots | None,
    countable_m2: np.ndarray,
    plant_spacing_cm: float | None,
) -> StandTables:
    """Find the rows and gaps of `plants`, and count them by plot.

    `plants` has the columns `center_x`, `center_y`, `area_cm2`, `diameter_cm`, `leaf_count`, `is_cut`, and
    `plot`, an index into `plots` or -1. Gaps exist only within the layer `footprint` and outside the layer
    `canopy`. `countable_m2` is each plot's imaged area, or NaN where its plants cannot be counted.
    """
    positions = 1000 * local_frame.to_meters(plants[["center_x", "center_y"]].to_numpy(float))
    plot_of_plant, corners = plants["plot"].to_numpy(np.int64), np.full((len(countable_m2), 4, 2), np.nan)
    if plots is not None:
        rectangles = shapely.oriented_envelope(
            shapely.transform(plots.shapes[countable_m2 > 0], local_frame.to_meters)
        )
        corners[countable_m2 > 0] = 1000 * shapely.get_coordinates(rectangles).reshape(-1, 5, 2)[:, :4]
    layout = find_row_layout(positions, plot_of_plant, corners, plant_spacing_cm and 10 * plant_spacing_cm)

    def to_map(points: np.ndarray) -> np.ndarray:
        return local_frame.to_map(np.stack([points.real, points.imag], axis=-1) / 1000)

    ends = layout.gaps[["start", "end"]].to_numpy(complex)
    # A gap extends half a spacing beyond its missing plants, and that part need not be visible.
    insets = np.diff(ends) * [0.49, -0.49] / layout.gaps[["missing_plant_count"]].to_numpy()
    is_visible = _flag_visible(shapely.linestrings(to_map(ends + insets)), footprint, canopy)
    gaps, gap_lines = layout.gaps[is_visible], shapely.linestrings(to_map(ends[is_visible]))
    gaps = gaps.assign(length_m=np.abs((gaps["end"] - gaps["start"]).to_numpy(complex)) / 1000)
    is_row = (layout.rows["plant_count"] > 0) | layout.rows.index.isin(gaps["row"])
    row_ids = np.append(np.where(is_row, is_row.cumsum(), 0), 0)

    def build_id_columns(row_indices: np.ndarray, plot_indices: np.ndarray) -> dict[str, pa.Array]:
        ids = {"row_id": pa.array(row_ids[row_indices], pa.int64(), mask=row_ids[row_indices] == 0)}
        if plots is None:
            return ids | {"plot_id": pa.nulls(len(row_indices), pa.int64())}
        plot_ids = pa.Array.from_pandas(plots.columns["plot_id"])
        return ids | {"plot_id": plot_ids.take(pa.array(plot_indices, mask=plot_indices < 0))}

    row_plots, gap_rows = layout.rows["plot"].to_numpy(np.int64), gaps["row"].to_numpy(np.int64)
    row_lines, row_lengths = _build_row_lines(layout, to_map(layout.vertices["point"].to_numpy(complex)))
    rows = build_id_columns(np.arange(len(row_plots)), row_plots) | {
        "length_m": row_lengths,
        "plant_count": layout.rows["plant_count"].to_numpy(np.int64),
        "geometry": pa.array(shapely.to_wkb(row_lines), pa.binary()),
    }
    gap_columns = build_id_columns(gap_rows, row_plots[gap_rows]) | {
        "length_m": gaps["length_m"].to_numpy(),
        "missing_plant_count": gaps["missing_plant_count"].to_numpy(),
        "geometry": pa.array(shapely.to_wkb(gap_lines), pa.binary()),
    }
    distances_cm = find_nearest_neighbors(positions / 1000)[0] * 100
    plant_columns = {"neighbour_cm": pa.array(distances_cm, mask=np.isnan(distances_cm))}
    plant_columns |= build_id_columns(layout.row_of_plant, plot_of_plant)
    if plots is None:
        del plant_columns["plot_id"]
    layout = layout._replace(gaps=gaps)
    return StandTables(
        pa.table(plant_columns),
        pa.table(rows).filter(is_row.to_numpy()),
        pa.table(gap_columns),
        None if plots is None else compute_stand_traits(plants, layout, is_row.to_numpy(), countable_m2),
    )


def _flag_visible(lines: np.ndarray, footprint: pa.Table, canopy: Iterable[pa.Table]) -> np.ndarray:
    imaged_area = shapely.from_wkb(footprint["geometry"][0].as_py())
    shapely.prepare(imaged_area)
    is_visible, tree = shapely.covers(imaged_area, lines), shapely.STRtree(lines)
    for table in canopy:
        is_visible[tree.query(shapely.from_wkb(table["geometry"].to_numpy()), "intersects")[1]] = False
    return is_visible


def _build_row_lines(layout: RowLayout, map_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the line of each row in map coordinates, and its length in meters."""
    rows, points = layout.vertices["row"].to_numpy(np.int64), layout.vertices["point"].to_numpy(complex)
    steps_m = np.abs(np.diff(points)) / 1000 * (np.diff(rows) == 0)
    lines = shapely.linestrings(map_points, indices=rows) if len(rows) else np.empty(0, object)
    return lines, np.bincount(rows[1:], steps_m, len(lines)).astype(float)
