"""The plots of an edited result, and new pixel traits for those that an edit affects."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.common.strings import format_truncated_list
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.local_frame import to_map_polygon, to_multipolygon_wkb, to_pixels
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.output.editor import ResultEditor
from fieldpheno.pipeline.update.edits import EditedLayer
from fieldpheno.pipeline.update.imagery import Imagery
from fieldpheno.plots.layout import Plots
from fieldpheno.plots.repair import repair_plots
from fieldpheno.plots.schema import STAND_COLUMNS, TEXT_COLUMNS, list_trait_columns
from fieldpheno.plots.statistics import compute_height_traits, compute_pixel_traits
from fieldpheno.traits.zonal_statistics import sum_indices

logger = logging.getLogger(__name__)

type Vegetation = Mapping[str, EditedLayer]
"""The layers `plants`, `weeds` and `canopy`, or none in a result without a model."""


def record_plot_edits(layer: EditedLayer) -> None:
    """Give ids to the plots that the user has added, and mark them and the moved ones as edited."""
    if len(new_ids := layer.assign_missing_ids()):
        logger.warning(
            "Plots with an empty or repeated plot_id were numbered %s.", format_truncated_list(new_ids)
        )
    if layer.is_changed.any() or not layer.has_checksums:
        layer.mark_edited(layer.is_changed)


def move_plots(editor: ResultEditor, plot_shapes: pd.Series) -> None:
    """Store `plot_shapes`, indexed by `plot_id`, except for edited plots.

    An unknown id adds a plot, and a null shape deletes one.
    """
    stored = editor.read_frame("plots", ["plot_id", "is_edited"])
    is_deleted = stored["plot_id"].astype(str).isin(plot_shapes.index[plot_shapes.isna()].astype(str))
    editor.delete_rows("plots", stored.index[is_deleted & (stored["is_edited"] != 1)])
    plot_shapes = plot_shapes.dropna()
    positions = pd.Index(stored["plot_id"].astype(str)).get_indexer(plot_shapes.index.astype(str))
    frame = pd.DataFrame({"geometry": to_multipolygon_wkb(np.asarray(plot_shapes, object)).to_pylist()})
    moved = frame[positions >= 0].set_axis(stored.index[positions[positions >= 0]])
    editor.update_rows("plots", moved[stored["is_edited"][moved.index] != 1])
    editor.insert_rows("plots", frame.assign(plot_id=plot_shapes.index)[positions < 0])


def read_plots(layer: EditedLayer, imagery: Imagery) -> tuple[Plots, pd.DataFrame]:
    """Return the plots of `layer` with the user's columns, and their stored numeric traits."""
    frame = layer.editor.read_frame(layer.name).reset_index(drop=True)
    trait_names = list_trait_columns(frame.columns, imagery.result.info["settings"].get("index", ()))
    columns = frame.drop(columns=trait_names).convert_dtypes()
    for name in columns.select_dtypes(object):
        columns[name] = columns[name].map(str, na_action="ignore").astype("string")
    traits = frame[[name for name in trait_names if name not in TEXT_COLUMNS]]

    local_frame, shapes = imagery.local_frame, layer.editor.read_shapes(layer.name, layer.fids)
    repaired, notes = repair_plots(shapely.transform(shapes, local_frame.to_meters), 0)
    is_invalid = ~(shapely.is_valid(shapes) & (shapely.area(shapes) > 0))
    shapes[is_invalid] = shapely.transform(repaired[is_invalid], local_frame.to_map)
    # The notes of the run describe the user's original shapes, but an overlap also depends on other plots.
    stored_notes = frame.reindex(columns=["plot_note"])["plot_note"].fillna("").astype(str)
    is_current = ~layer.is_changed & (stored_notes != "") & ~stored_notes.str.startswith("overlaps")
    plots = Plots(shapes, columns, np.where(is_current, stored_notes, notes), local_frame)
    return plots, traits.apply(pd.to_numeric, errors="coerce").astype(float)


def update_pixel_traits(
    plots: Plots, stored_traits: pd.DataFrame, layer: EditedLayer, vegetation: Vegetation, imagery: Imagery
) -> pd.DataFrame:
    """Return the cover, indices and heights of `plots`, measured again where an edit affects them."""
    is_affected = layer.is_changed | (not layer.has_checksums)
    for edits in vegetation.values():
        is_affected[shapely.STRtree(plots.shapes).query(edits.changed_boxes, "intersects")[1]] = True
    traits = stored_traits.drop(columns=[*STAND_COLUMNS, "establishment_pct"], errors="ignore")
    # A plot whose plants were counted is not closed.
    is_counted = stored_traits.reindex(columns=["plant_count"])["plant_count"].notna()
    traits["plant_cover_pct"] = traits.get("canopy_cover_pct", np.nan) * is_counted
    (indices,) = np.nonzero(is_affected)
    if not len(indices):
        return traits
    subset = replace(
        plots,
        shapes=plots.shapes[indices],
        columns=plots.columns.iloc[indices].reset_index(drop=True),
        notes=plots.notes[indices],
    )
    user_indices = imagery.result.info["settings"].get("index", {})
    sums = _sum_pixels(subset, vegetation, imagery, user_indices)
    measured = compute_pixel_traits(subset, sums, imagery.mosaic, user_indices)
    if sampler := imagery.height_sampler:
        measured = measured.join(compute_height_traits(subset, measured, sampler, imagery.terrain))
    return pd.concat([traits[~is_affected], measured.set_axis(indices)]).sort_index()


def _sum_pixels(
    plots: Plots, vegetation: Vegetation, imagery: Imagery, user_indices: Mapping[str, str]
) -> Iterator[pa.Table]:
    """Yield the tables of sums that `compute_pixel_traits` takes, with the polygons in place of the votes."""
    yield pa.table({"plot": np.arange(len(plots)), "imaged": np.zeros(len(plots))})
    mosaic = imagery.mosaic
    edges = PolygonEdges.from_shapes(to_pixels(plots.shapes, mosaic.georeference))
    for window, indices in imagery.iterate_windows(edges):
        patch, canopy = mosaic.read(window), None
        if vegetation:
            masks = {name: _rasterize_layer(layer, window, imagery) for name, layer in vegetation.items()}
            if patch.valid is not None:
                masks = {name: mask & patch.valid for name, mask in masks.items()}
            crop = masks["plants"] | masks["canopy"]
            canopy = crop | masks["weeds"]
            spans = edges.compute_spans(indices, window)
            masks = {"crop": crop, "weed": canopy & ~crop, "plants": masks["plants"]}
            counts = {
                name: np.bincount(spans[:, 0], _count_span_pixels(spans, mask), len(indices))
                for name, mask in masks.items()
            }
            yield pa.table({"plot": indices} | counts)
        yield sum_indices(edges, patch, window, window, canopy, user_indices)


def _rasterize_layer(layer: EditedLayer, window: Box, imagery: Imagery) -> np.ndarray:
    georeference = imagery.mosaic.georeference
    shapes = layer.read_shapes(layer.find_near(np.array([to_map_polygon(window, georeference)])))
    edges = PolygonEdges.from_shapes(to_pixels(shapes, georeference))
    _, rows, starts, ends = edges.compute_spans(edges.find_intersecting(window), window).T
    steps = np.zeros((window.height, window.width + 1), np.int8)
    np.add.at(steps, (rows, starts), 1)
    np.add.at(steps, (rows, ends), -1)
    return steps.cumsum(axis=1, dtype=np.int8)[:, :-1] != 0


def _count_span_pixels(spans: np.ndarray, mask: np.ndarray) -> np.ndarray:
    pixel_offsets, row_offsets = np.flatnonzero(mask), spans[:, 1:2] * mask.shape[1]
    return np.diff(np.searchsorted(pixel_offsets, row_offsets + spans[:, 2:])).ravel()
