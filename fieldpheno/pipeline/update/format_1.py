"""The first update of a result from a release that stored no checksums and fewer traits."""

import numpy as np
import shapely

from fieldpheno.common.strings import make_unique_name
from fieldpheno.errors import ResultError
from fieldpheno.output.database import list_columns, quote_name
from fieldpheno.output.editor import ResultEditor
from fieldpheno.pipeline.update.edits import EditedLayer
from fieldpheno.pipeline.update.imagery import Imagery
from fieldpheno.pipeline.update.outlines import measure_outlines
from fieldpheno.plots.schema import INDEX_COLUMNS

_ADDED_LAYERS = ("rows", "gaps", "canopy")
_ADDED_COLUMNS = {
    "plants": ("row_id", "is_edited"),
    "plots": (
        *(
            "row_count",
            "missing_plant_count",
            "gap_length_m",
            "canopy_volume_m3",
            "quality_flag",
            "is_edited",
        ),
        *(name for name in INDEX_COLUMNS if name.endswith("_canopy_mean")),
    ),
}
_BATCH_SIZE = 20_000


def reserve_added_names(editor: ResultEditor, imagery: Imagery) -> None:
    """Prefix `user_` to user columns whose names are now traits. Raise `ResultError` for such a layer."""
    for layer in filter(editor.has_layer, _ADDED_LAYERS):
        raise ResultError(
            f"{imagery.result.path} has your own layer `{layer}`, a name that fieldpheno now uses. Rename it."
        )
    for layer, added_names in _ADDED_COLUMNS.items():
        for name in (names := list_columns(editor.database, layer)):
            if name.lower() in added_names:
                new_name = quote_name(make_unique_name(name, names, "user_"))
                editor.database.execute(f"ALTER TABLE {layer} RENAME {quote_name(name)} TO {new_name}")


def detect_changes(layer: EditedLayer, imagery: Imagery) -> None:
    """Set `layer.is_changed` for the features whose stored traits contradict their outlines."""
    stored = layer.read_numbers("area_m2", "area_cm2", "perimeter_cm", "center_x", "center_y")
    for start in range(0, len(stored), _BATCH_SIZE):
        indices = np.arange(start, min(start + _BATCH_SIZE, len(stored)))
        shapes, traits = layer.read_shapes(indices), stored.iloc[indices].reset_index(drop=True)
        actual = measure_outlines(shapes, imagery)
        if layer.name == "plots":
            is_consistent = np.isclose(
                traits["area_m2"], actual["area_cm2"] / 1e4, 1e-3, 1e-5, equal_nan=True
            )
        elif layer.name == "weeds":
            # The stored area is a pixel count, from which the simplified outline deviates.
            tolerance_cm2 = actual["perimeter_cm"] * imagery.mosaic.gsd_mm / 10
            is_consistent = ((traits["area_cm2"] - actual["area_cm2"]).abs() <= tolerance_cm2).to_numpy()
        else:
            is_consistent = np.isclose(traits["perimeter_cm"], actual["perimeter_cm"], 1e-4)
        if layer.name == "plants":
            is_consistent &= shapely.intersects_xy(
                layer.boxes[indices], traits["center_x"], traits["center_y"]
            )
        layer.is_changed[indices] = ~is_consistent
