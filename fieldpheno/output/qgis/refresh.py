"""Styles and project entries for the layers that an update adds to a result."""

from pathlib import Path

from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.output.editor import ResultEditor
from fieldpheno.output.qgis.project import Project, has_generated_project
from fieldpheno.output.qgis.relations import find_relations, remove_foreign_key
from fieldpheno.output.qgis.styles import build_styles_table, choose_styles
from fieldpheno.output.schema import LAYERS


def add_layers_to_qgis(editor: ResultEditor, path: Path, mosaic: Mosaic) -> None:
    """Style `editor.created_layers`, and regenerate the project of `path` unless the user has saved it."""
    database = editor.database
    styles = choose_styles(database, {*LAYERS, "genotypes", "repeatability"})
    new_styles = [style for style in styles if style.layer in editor.created_layers]
    if new_styles and editor.has_layer("layer_styles"):
        editor.insert_rows("layer_styles", build_styles_table(new_styles).to_pandas())
    if has_generated_project(database):
        Project(styles, find_relations(database), mosaic.georeference.crs, mosaic).embed(database, path)
    remove_foreign_key(database)
