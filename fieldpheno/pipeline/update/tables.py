"""New rows, gaps, plot traits and genotype tables from the edited plants and plots."""

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.geometry.local_frame import LocalFrame, locate_points
from fieldpheno.output.editor import ResultEditor
from fieldpheno.pipeline.field_classes import PLANT_COLUMNS
from fieldpheno.pipeline.plot_tables import PlotDesign
from fieldpheno.pipeline.stand_tables import measure_stand
from fieldpheno.pipeline.update.edits import EditedLayer
from fieldpheno.pipeline.update.imagery import Imagery
from fieldpheno.pipeline.update.plots import Vegetation, read_plots, update_pixel_traits
from fieldpheno.plots.layout import Plots
from fieldpheno.plots.statistics import compute_countable_areas

_TABLE_KEYS = {"genotypes": ["genotype", "trait"], "repeatability": ["trait"]}
_MAX_LINE_SHIFT_M = 0.05
"""A row or gap that passes this near to the midpoint of a previous one inherits its user columns."""


def update_tables(
    editor: ResultEditor, plot_layer: EditedLayer, vegetation: Vegetation, imagery: Imagery
) -> None:
    """Recompute everything that depends on several features."""
    plots, plants, trait_groups, countable_m2 = None, None, [], np.empty(0)
    if len(plot_layer.fids):
        plots, stored_traits = read_plots(plot_layer, imagery)
        trait_groups.append(update_pixel_traits(plots, stored_traits, plot_layer, vegetation, imagery))
        countable_m2 = compute_countable_areas(trait_groups[0])
    if vegetation:
        plants, stand_traits = _update_stand(editor, vegetation, plots, countable_m2, imagery)
        if stand_traits is not None:
            # The stored areas are rounded, which must not change the density of an unchanged plot.
            stored = stored_traits.reindex(columns=["plants_per_m2"])["plants_per_m2"]
            is_unchanged = np.isclose(stand_traits["plants_per_m2"], stored, rtol=1e-3, atol=0)
            is_unchanged &= stand_traits["plant_count"] == stored_traits.get("plant_count", np.nan)
            stand_traits.loc[is_unchanged & ~plot_layer.is_changed, "plants_per_m2"] = stored
            trait_groups.append(stand_traits)
    layers = {}
    if plots:
        design = PlotDesign.from_settings(plots, imagery.result.info["settings"])
        layers = design.build_layers(trait_groups, plants, imagery.native_mosaic.gsd_mm)
        traits = layers["plots"].drop_columns([*plots.columns, "geometry"])
        editor.update_rows("plots", _to_frame(traits).set_axis(plot_layer.fids))
    for name, keys in _TABLE_KEYS.items():
        if name in layers:
            _replace_table(editor, name, layers[name], keys)
        elif imagery.result.info["settings"].get("genotype") and editor.has_layer(name):
            editor.delete_rows(name, editor.read_frame(name, []).index)


def _update_stand(
    editor: ResultEditor,
    vegetation: Vegetation,
    plots: Plots | None,
    countable_m2: np.ndarray,
    imagery: Imagery,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Store the rows, gaps and neighbors of the plants, and return the plants and the plots' stand traits."""
    all_plants = vegetation["plants"].read_numbers(*PLANT_COLUMNS)
    plants = all_plants.dropna(subset=["center_x", "center_y"]).sort_values("plant_id")
    fids, plants = plants.index, plants.reset_index(drop=True)
    centers = plants[["center_x", "center_y"]].to_numpy()
    plants["plot"] = locate_points(plots.shapes, centers) if plots else -1
    imaged_area = shapely.union_all(editor.read_shapes("flown", editor.read_frame("flown", []).index))
    canopy = vegetation["canopy"].read_shapes(np.arange(len(vegetation["canopy"].fids)))
    stand = measure_stand(
        plants,
        imagery.local_frame,
        pa.table({"geometry": [imaged_area.wkb]}),
        [pa.table({"geometry": shapely.to_wkb(canopy)})] if len(canopy) else [],
        plots,
        countable_m2,
        imagery.result.info["settings"].get("plant_spacing"),
    )
    columns = _to_frame(stand.plant_columns).set_axis(fids).reindex(all_plants.index)
    if not plots and editor.has_layer("plots"):
        columns["plot_id"] = None
    editor.update_rows("plants", columns)
    for name, table in (("rows", stand.rows), ("gaps", stand.gaps)):
        _replace_lines(editor, name, table, imagery.local_frame)
    return plants.assign(row_id=stand.plant_columns["row_id"].to_numpy()), stand.plot_traits


def _replace_lines(editor: ResultEditor, name: str, table: pa.Table, local_frame: LocalFrame) -> None:
    editor.create_layer(name, table.schema)
    stored_fids = editor.read_frame(name, []).index
    stored_lines, lines = (
        shapely.transform(shapes, local_frame.to_meters)
        for shapes in (editor.read_shapes(name, stored_fids), shapely.from_wkb(table["geometry"].to_numpy()))
    )
    midpoints = shapely.line_interpolate_point(stored_lines, 0.5, normalized=True)
    stored_indices, indices = shapely.STRtree(lines).query_nearest(
        midpoints, _MAX_LINE_SHIFT_M, all_matches=False
    )
    fids = np.full(len(lines), -1)
    fids[indices] = stored_fids[stored_indices]
    editor.replace_rows(name, _to_frame(table), fids)


def _replace_table(editor: ResultEditor, name: str, table: pa.Table, keys: list[str]) -> None:
    editor.create_layer(name, table.schema)
    frame, stored = _to_frame(table), editor.read_frame(name, keys).astype(str)
    fid_by_key = dict(zip(stored.itertuples(index=False, name=None), stored.index, strict=True))
    fids = [fid_by_key.get(key, -1) for key in frame[keys].astype(str).itertuples(index=False, name=None)]
    editor.replace_rows(name, frame, np.array(fids, np.int64))


def _to_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=pd.ArrowDtype)
