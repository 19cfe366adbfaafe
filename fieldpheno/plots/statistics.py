"""Per-plot traits, computed from the per-block sums and from the plants in each plot."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.common.strings import format_truncated_list
from fieldpheno.geometry.local_frame import to_pixels
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.plots.schema import INDEX_SUFFIXES
from fieldpheno.stand.spacing import DOUBLE_STEP, RowLayout
from fieldpheno.traits.heights import HeightSampler
from fieldpheno.traits.indices import BUILTIN_INDICES, list_missing_bands
from fieldpheno.traits.terrain import TerrainEstimate

if TYPE_CHECKING:
    from fieldpheno.plots.layout import Plots

logger = logging.getLogger(__name__)

_SIZE_COLUMN_TEMPLATES = {
    "area_cm2": "plant_area_{}_cm2",
    "diameter_cm": "plant_diameter_{}_cm",
    "leaf_count": "leaf_count_{}",
}
"""For each plant column, the name of the plot column with a placeholder for `mean` or `sd`."""
_MIN_CLOSED_COVER_PCT = 2


def compute_pixel_traits(
    plots: Plots, block_sums: Iterable[pa.Table], mosaic: Mosaic, user_index_names: Iterable[str] = ()
) -> pd.DataFrame:
    """Return the area, imaged percentage, cover and vegetation indices of `plots`.

    Cover and indices refer to the imaged part of a plot, and are NaN if it has none. The intermediate column
    `plant_cover_pct` is the crop cover that belongs to single plants.
    """
    sums: dict[str, np.ndarray] = {}
    for table in block_sums:
        for name in table.column_names[1:]:
            sums.setdefault(name, np.zeros(len(plots)))[table["plot"].to_numpy()] += table[name].to_numpy()
    if len(missing_ids := plots.columns["plot_id"][(sums["imaged"] == 0) & ~shapely.is_empty(plots.shapes)]):
        logger.warning(
            "%s does not cover plot %s, whose traits are NULL.",
            mosaic.path.name,
            format_truncated_list(missing_ids),
        )

    def divide_sums(numerator: str, denominator: str) -> np.ndarray:
        counts = sums.get(denominator, np.zeros(len(plots)))
        return sums.get(numerator, np.nan) / np.where(counts > 0, counts, np.nan)

    areas = plots.local_frame.compute_area_m2(plots.shapes)
    traits = {
        "area_m2": np.where(areas > 0, areas, np.nan),
        "imaged_pct": np.where(areas > 0, 100 * sums["imaged"] / _count_plot_pixels(plots, mosaic), np.nan),
        "canopy_cover_pct": 100 * divide_sums("crop", "imaged"),
        "weed_cover_pct": 100 * divide_sums("weed", "imaged"),
        "plant_cover_pct": 100 * divide_sums("plants", "imaged"),
    }
    # Visible indices have a column even without a blue band.
    band_names = (*mosaic.band_names, "blue")
    names = [name for name, text in BUILTIN_INDICES.items() if not list_missing_bands(text, band_names)]
    columns = [name + suffix for name in (*names, *user_index_names) for suffix in INDEX_SUFFIXES]
    return pd.DataFrame(traits | {name: divide_sums(name, f"{name}.count") for name in columns})


def compute_countable_areas(pixel_traits: pd.DataFrame) -> np.ndarray:
    """Return each plot's imaged area in m², or NaN if most of its crop is not in single plants."""
    crop_pct = pixel_traits["canopy_cover_pct"]
    is_closed = (crop_pct > _MIN_CLOSED_COVER_PCT) & (2 * pixel_traits["plant_cover_pct"] < crop_pct)
    imaged_m2 = pixel_traits["area_m2"] * pixel_traits["imaged_pct"] / 100
    return imaged_m2.where(~is_closed & (imaged_m2 > 0)).to_numpy()


def compute_stand_traits(
    plants: pd.DataFrame, layout: RowLayout, is_row: np.ndarray, countable_m2: np.ndarray
) -> pd.DataFrame:
    """Return the plant counts, sizes, spacing and gaps of each plot, or NaN where `countable_m2` is NaN.

    `plants["plot"]` is a plot index, or -1. `is_row` selects the rows of `layout` that count.
    """
    traits = pd.DataFrame(index=range(len(countable_m2)))

    def sum_by_plot(plot_indices: np.ndarray, values: pd.Series | None = None) -> np.ndarray:
        return np.bincount(plot_indices + 1, values, len(traits) + 1)[1:]

    traits["plant_count"] = sum_by_plot(plants["plot"].to_numpy(np.int64))
    traits["plants_per_m2"] = traits["plant_count"] / countable_m2
    uncut_plants = plants[plants["is_cut"] != 1].groupby("plot")
    for column, template in _SIZE_COLUMN_TEMPLATES.items():
        traits[template.format("mean")] = uncut_plants[column].mean()
        traits[template.format("sd")] = uncut_plants[column].std()
    row_plots = layout.rows["plot"].to_numpy(np.int64)
    step_plots, gap_plots = row_plots[layout.steps["row"]], row_plots[layout.gaps["row"]]
    steps_cm = (layout.steps["length"] / 10).groupby(step_plots)
    traits["spacing_mean_cm"], traits["spacing_cv_pct"] = (
        steps_cm.mean(),
        100 * steps_cm.std() / steps_cm.mean(),
    )
    row_traits = pd.DataFrame(
        {
            "row_count": sum_by_plot(row_plots[is_row]),
            "gap_count": sum_by_plot(gap_plots),
            "double_count": sum_by_plot(step_plots, layout.steps["length"] < DOUBLE_STEP * layout.spacing),
            "missing_plant_count": sum_by_plot(gap_plots, layout.gaps["missing_plant_count"]),
            "gap_length_m": sum_by_plot(gap_plots, layout.gaps["length_m"]),
        }
    )
    traits = traits.join(row_traits[row_traits["row_count"] > 0])
    return traits[countable_m2 > 0].reindex(traits.index)


def compute_height_traits(
    plots: Plots, pixel_traits: pd.DataFrame, sampler: HeightSampler, terrain: TerrainEstimate
) -> pd.DataFrame:
    """Return the canopy height, the mean height and the canopy volume of `plots` above `terrain`."""
    shapes = to_pixels(plots.shapes, sampler.dsm.georeference)
    cover_fractions = pixel_traits["canopy_cover_pct"].to_numpy() / 100
    height_m, mean_height_m = np.maximum(sampler.measure_plot_heights(shapes, cover_fractions, terrain), 0)
    volumes_m3 = mean_height_m * pixel_traits["area_m2"] * pixel_traits["imaged_pct"] / 100
    return pd.DataFrame(
        {"height_cm": 100 * height_m, "height_mean_cm": 100 * mean_height_m, "canopy_volume_m3": volumes_m3}
    )


def _count_plot_pixels(plots: Plots, mosaic: Mosaic) -> np.ndarray:
    """Count the pixels of `plots` as the blocks do, so that a fully imaged plot is at exactly 100%."""
    shapes = to_pixels(plots.shapes, mosaic.georeference)
    extent_px = shapely.box(0, 0, mosaic.bounds.width, mosaic.bounds.height)
    pixel_counts = PolygonEdges.from_shapes(shapes).count_pixels(mosaic.bounds)
    extends_outside = ~shapely.covers(extent_px, shapes)
    pixel_counts[extends_outside] += shapely.area(shapely.difference(shapes[extends_outside], extent_px))
    return np.maximum(pixel_counts, 1e-9)
