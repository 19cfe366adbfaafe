"""The selection of plants and weeds that the report shows over the mosaic."""

import logging
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import shapely

from fieldpheno.errors import FieldphenoError
from fieldpheno.output.reader import Result
from fieldpheno.reporting.thumbnails import Thumbnail, render_thumbnails

_THUMBNAILS_PER_GROUP = 12

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gallery:
    groups: dict[str, list[tuple[dict, Thumbnail]]] = field(default_factory=dict)
    """The attributes and thumbnails of the `typical` plants, the `lowest_scoring` ones and the `weeds`."""
    error_message: str | None = None
    """The reason that there are no thumbnails."""


def build_gallery(result: Result, plants: pd.DataFrame, weeds: pd.DataFrame) -> Gallery:
    """Return thumbnails of typical `plants`, of those with the lowest scores, and of `weeds`."""
    plants = plants.dropna(subset=["plant_id", "area_cm2"]).drop_duplicates("plant_id")
    weeds = weeds.dropna(subset=["weed_id", "area_cm2"]).drop_duplicates("weed_id")
    if plants.empty and weeds.empty:
        return Gallery()
    if result.mosaic_path is None:
        return Gallery(error_message=f"The mosaic is no longer at {result.info['source_relative']}.")
    uncut = plants[plants["is_cut"].ne(True)]
    selections = {
        "typical": _sample_by_area(uncut if len(uncut) else plants, 0.1, 0.9, is_weighted=False),
        "lowest_scoring": plants.dropna(subset="score").nsmallest(_THUMBNAILS_PER_GROUP, "score"),
        # Most weeds are specks, and a crop plant that is misclassified is among the large ones.
        "weeds": _sample_by_area(weeds, 0.1, 1, is_weighted=True),
    }
    plant_ids = pd.concat([selections["typical"], selections["lowest_scoring"]])["plant_id"]
    outlines, leaves = (_read_shapes(result, layer, plant_ids) for layer in ("plants", "leaves"))
    features = [
        [shapely.multipolygons(shapely.get_parts(parts)), *part_leaves]
        for parts, part_leaves in zip(outlines, leaves, strict=True)
    ]
    features += [shapes[:1] for shapes in _read_shapes(result, "weeds", selections["weeds"]["weed_id"])]
    try:
        thumbnails = iter(render_thumbnails(result.open_mosaic(), features))
    except FieldphenoError as error:
        logger.warning("The report has no plant thumbnails. %s", error)
        return Gallery(error_message="The mosaic cannot be read.")
    return Gallery(
        {
            name: [(row, thumbnail) for row in rows.to_dict("records") if (thumbnail := next(thumbnails))]
            for name, rows in selections.items()
        }
    )


def _sample_by_area(table: pd.DataFrame, low: float, high: float, is_weighted: bool) -> pd.DataFrame:
    """Return rows at evenly spaced quantiles of area, which `is_weighted` weights by area."""
    table = table.sort_values("area_cm2", kind="stable")
    if len(table) <= _THUMBNAILS_PER_GROUP:
        return table
    totals = np.cumsum(table["area_cm2"].to_numpy() if is_weighted else np.ones(len(table)))
    indices = np.searchsorted(totals, totals[-1] * np.linspace(low, high, _THUMBNAILS_PER_GROUP))
    # An index that repeats is replaced by the next smaller one.
    steps = np.arange(_THUMBNAILS_PER_GROUP)
    return table.iloc[np.minimum.accumulate((indices - steps)[::-1])[::-1].clip(0) + steps]


def _read_shapes(result: Result, layer: str, ids: pd.Series) -> list[list[shapely.Geometry]]:
    """Return for each of `ids` the shapes of `layer` that have it in the column `ids.name`."""
    if ids.empty:
        return []
    column = str(ids.name)
    table = result.read(layer, [column, "geometry"], f"{column} IN ({','.join(map(str, ids.astype(int)))})")
    shapes = shapely.from_wkb(table["geometry"].to_numpy())
    return [list(shapes[table[column].to_numpy() == feature_id]) for feature_id in ids]
