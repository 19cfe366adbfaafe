"""The steps of an update, in one transaction."""

import logging
from pathlib import Path

import pandas as pd

from fieldpheno.errors import ResultError
from fieldpheno.output.checksums import (
    ID_COLUMNS,
    is_content_unchanged,
    save_content_digests,
    save_feature_checksums,
)
from fieldpheno.output.editor import ResultEditor, edit_result
from fieldpheno.output.exports import export_layer
from fieldpheno.output.qgis.project import relink_projects
from fieldpheno.output.qgis.refresh import add_layers_to_qgis
from fieldpheno.output.reader import Result, open_result
from fieldpheno.pipeline.plot_tables import get_csv_path
from fieldpheno.pipeline.update import format_1
from fieldpheno.pipeline.update.edits import EditedLayer
from fieldpheno.pipeline.update.imagery import Imagery
from fieldpheno.pipeline.update.plots import move_plots, record_plot_edits
from fieldpheno.pipeline.update.tables import update_tables
from fieldpheno.pipeline.update.vegetation import update_patches, update_plants

logger = logging.getLogger(__name__)


def update_flight(path: Path, plot_shapes: pd.Series | None = None, *, creates_csv: bool = True) -> Path:
    """Recompute the traits and tables of the result `path` from its edited polygons, and return `path`.

    `plot_shapes`, in the result's CRS and indexed by `plot_id`, move, add or, if null, delete plots without
    counting as edits. Existing CSV files are rewritten, and missing ones created if `creates_csv` and
    `plot_shapes` is None. A result of another kind than a flight only has its QGIS project relinked.
    """
    result = open_result(path)
    is_flight = "flown" in result.columns or ("plants" in result.columns and bool(result.info["model"]))
    is_flight &= bool(result.info["source"])
    if is_flight:
        _check_layers(result)
    with edit_result(path) as editor:
        is_unedited = is_content_unchanged(editor.database)
        relink_projects(editor.database, path)
        if is_flight and (plot_shapes is not None or not is_unedited):
            _apply_edits(editor, Imagery(result), plot_shapes)
        if is_unedited and editor.database.total_changes:
            save_content_digests(editor.database)
        is_modified = editor.database.total_changes > 0
    for layer in ("plots", "genotypes") if result.info["settings"].get("genotype") else ("plots",):
        csv_path = get_csv_path(path, layer)
        if (
            is_flight
            and layer in result.columns
            and (csv_path.exists() or (creates_csv and plot_shapes is None))
        ):
            export_layer(path, layer, csv_path)
    if not is_flight and "flights" not in result.columns:
        logger.warning(
            "%s has no measurements to recompute. To apply an edited plot file, repeat `run` or `campaign`.",
            path,
        )
    elif plot_shapes is None:
        logger.info("%s was updated." if is_modified else "%s is up to date.", path)
    return path


def _check_layers(result: Result) -> None:
    for layer in ("plants", "flown"):
        if layer not in result.columns:
            raise ResultError(
                f"{result.path} lacks the layer `{layer}`. Restore it, or run the flight again."
            )
    crs = result.read_crs("flown")
    for layer in ID_COLUMNS.keys() & result.columns.keys():
        if (
            (layer_crs := result.read_crs(layer))
            and crs
            and not layer_crs.equals(crs, ignore_axis_order=True)
        ):
            raise ResultError(
                f"{result.path} has the layer `{layer}` in {layer_crs.name}. Reproject it to {crs.name}."
            )


def _apply_edits(editor: ResultEditor, imagery: Imagery, plot_shapes: pd.Series | None) -> None:
    layers = {name: EditedLayer.load(editor, name) for name in ID_COLUMNS}
    if not layers["plants"].has_checksums:
        format_1.reserve_added_names(editor, imagery)
        for layer in layers.values():
            format_1.detect_changes(layer, imagery)
    for name in layers:
        editor.restore_boolean_columns(name, ["is_edited"] if name == "plots" else ["is_cut", "is_edited"])
    record_plot_edits(layers["plots"])
    if plot_shapes is not None:
        move_plots(editor, plot_shapes)
        layers["plots"] = EditedLayer.load(editor, "plots")
    vegetation = {}
    if imagery.result.info["model"] or len(layers["plants"].fids):
        vegetation = {name: layers[name] for name in ("plants", "weeds", "canopy")}
        update_plants(layers["plants"], layers["leaves"], imagery)
        update_patches(layers["weeds"], imagery)
        update_patches(layers["canopy"], imagery)
    update_tables(editor, layers["plots"], vegetation, imagery)
    if editor.created_layers or not layers["plants"].has_checksums:
        add_layers_to_qgis(editor, imagery.result.path, imagery.native_mosaic)
    save_feature_checksums(editor.database)
