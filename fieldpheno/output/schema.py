"""The layers of a result, and the required columns of each."""

from dataclasses import dataclass, field

import pyarrow as pa

FORMAT_VERSION = 1
GEOMETRY = "geometry"
"""The name of the WKB column in a layer's Arrow tables."""

INTEGER, REAL, BOOLEAN, TEXT = pa.int64(), pa.float64(), pa.bool_(), pa.string()


@dataclass(frozen=True)
class Layer:
    geometry_type: str | None = None
    columns: dict[str, pa.DataType] = field(default_factory=dict)
    key: str | None = None
    """The column of sequential ids from 1, by which the rows are sorted in the file."""

    def cast_table(self, table: pa.Table) -> pa.Table:
        """Cast the declared columns of `table` to their types, and add missing ones as NULL."""
        declared = self.columns | ({GEOMETRY: pa.binary()} if self.geometry_type else {})
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for name, dtype in declared.items():
            columns[name] = columns[name].cast(dtype) if name in columns else pa.nulls(len(table), dtype)
        return pa.table(columns)


LAYERS = {
    "plants": Layer(
        "MultiPolygon",
        {
            "plant_id": INTEGER,
            "score": REAL,
            "leaf_count": INTEGER,
            "area_cm2": REAL,
            "diameter_cm": REAL,
            "perimeter_cm": REAL,
            "solidity": REAL,
            "gli": REAL,
            "center_x": REAL,
            "center_y": REAL,
            "is_cut": BOOLEAN,
            "row_id": INTEGER,
            "is_edited": BOOLEAN,
        },
        key="plant_id",
    ),
    "leaves": Layer(
        "MultiPolygon",
        {
            "leaf_id": INTEGER,
            "plant_id": INTEGER,
            "score": REAL,
            "area_cm2": REAL,
            "length_cm": REAL,
            "width_cm": REAL,
            "perimeter_cm": REAL,
            "azimuth_deg": REAL,
            "gli": REAL,
            "is_cut": BOOLEAN,
        },
        key="leaf_id",
    ),
    "weeds": Layer("MultiPolygon", {"weed_id": INTEGER, "area_cm2": REAL, "is_cut": BOOLEAN}, key="weed_id"),
    "canopy": Layer("MultiPolygon", {"area_cm2": REAL}),
    "rows": Layer("LineString", {"row_id": INTEGER, "length_m": REAL, "plant_count": INTEGER}, key="row_id"),
    "gaps": Layer("LineString", {"row_id": INTEGER, "length_m": REAL, "missing_plant_count": INTEGER}),
    "checked": Layer("MultiPolygon", {"note": TEXT}),
    # The remaining columns of these layers depend on the user's plots and options.
    "plots": Layer("MultiPolygon"),
    "flown": Layer("MultiPolygon", {"area_m2": REAL}),
    "tracks": Layer("Point", {"track_id": INTEGER}, key="track_id"),
    "observations": Layer(columns={"track_id": INTEGER, "flight": TEXT, "plant_id": INTEGER}),
    "run_info": Layer(
        columns={
            "format_version": INTEGER,
            "program_version": TEXT,
            "source": TEXT,
            "source_relative": TEXT,
            "flight_date": TEXT,
            "gsd_mm": REAL,
            "model": TEXT,
            "model_sha256": TEXT,
            "model_coarsest_gsd_mm": REAL,
            "settings": TEXT,
            "crop": TEXT,
            "working_gsd_mm": REAL,
            "warnings": TEXT,
        }
    ),
}
