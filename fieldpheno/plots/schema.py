"""The names and order of the columns that fieldpheno writes for a plot."""

from collections.abc import Collection, Iterable

import pandas as pd
import pyarrow as pa

from fieldpheno.traits.indices import BUILTIN_INDICES

STAND_COLUMNS = (
    "plant_count",
    "plants_per_m2",
    "plant_area_mean_cm2",
    "plant_area_sd_cm2",
    "plant_diameter_mean_cm",
    "plant_diameter_sd_cm",
    "leaf_count_mean",
    "leaf_count_sd",
    "spacing_mean_cm",
    "spacing_cv_pct",
    "gap_count",
    "double_count",
    "row_count",
    "missing_plant_count",
    "gap_length_m",
)
COVER_COLUMNS = ("canopy_cover_pct", "weed_cover_pct")
INDEX_SUFFIXES = ("_mean", "_canopy_mean")
INDEX_COLUMNS = tuple(name + suffix for suffix in INDEX_SUFFIXES for name in BUILTIN_INDICES)
HEIGHT_COLUMNS = ("height_cm", "height_mean_cm", "canopy_volume_m3")
TEXT_COLUMNS = ("quality_flag", "plot_note")
TRAIT_COLUMNS = (
    "area_m2",
    "imaged_pct",
    *COVER_COLUMNS,
    *STAND_COLUMNS,
    "establishment_pct",
    *INDEX_COLUMNS,
    *HEIGHT_COLUMNS,
    *TEXT_COLUMNS,
)

FLIGHT_COLUMNS = ("flight", "date", "day")
CAMPAIGN_COLUMNS = ("plants_standing", "plants_emerged", "plants_lost", "emergence_pct", "loss_pct")
COUNT_COLUMNS = (
    "plant_count",
    "gap_count",
    "double_count",
    "row_count",
    "missing_plant_count",
    "plants_standing",
    "plants_emerged",
    "plants_lost",
)
RESERVED_COLUMNS = (
    "fid",
    "geom",
    "geometry",
    "is_edited",
    *FLIGHT_COLUMNS,
    *TRAIT_COLUMNS,
    *CAMPAIGN_COLUMNS,
)


def list_trait_columns(names: Collection[str], index_names: Iterable[str] = ()) -> list[str]:
    """Return those of the column `names` that are traits, in order. `index_names` are from `--index`."""
    user_indices = [name + suffix for name in index_names for suffix in INDEX_SUFFIXES]
    numeric = [name for name in TRAIT_COLUMNS if name not in TEXT_COLUMNS]
    return [name for name in (*numeric, *user_indices, *TEXT_COLUMNS) if name in names]


def list_ranked_columns(names: Collection[str], index_names: Iterable[str] = ()) -> list[str]:
    """Return those of the trait columns in `names` that describe a genotype, not the plot or the flight."""
    excluded = ("area_m2", "imaged_pct", "row_count", *TEXT_COLUMNS)
    return [name for name in list_trait_columns(names, index_names) if name not in excluded]


def to_table(frame: pd.DataFrame) -> pa.Table:
    """Convert `frame` to an Arrow table without index or metadata, with NaN as NULL."""
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
