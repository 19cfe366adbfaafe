"""The plots of a campaign: those of the user's plot file, with the corrections made in campaign.gpkg."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.campaign.observations import CampaignFrame
from fieldpheno.common.files import compute_fingerprint
from fieldpheno.common.strings import format_truncated_list
from fieldpheno.errors import ResultError
from fieldpheno.output.checksums import compute_feature_checksums, load_feature_checksums
from fieldpheno.output.database import connect_database
from fieldpheno.output.reader import Result
from fieldpheno.output.schema import GEOMETRY
from fieldpheno.plots.layout import PlotLayer
from fieldpheno.plots.schema import RESERVED_COLUMNS, list_trait_columns

NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype(), pa.bool_(): pd.BooleanDtype()}


@dataclass(frozen=True)
class PlotSet:
    columns: pd.DataFrame
    """`plot_id` and the user's columns."""
    shapes: np.ndarray
    """The buffered polygons on the reference flight, in the campaign's frame."""
    is_edited: np.ndarray
    """Whether the user drew or moved the plot in campaign.gpkg."""

    @classmethod
    def from_result(cls, result: Result, frame: CampaignFrame) -> Self:
        """Read the plots of the campaign's GeoPackage `result`, as the user has left them."""
        names = result.columns["plots"]
        traits = list_trait_columns(names, result.info["settings"].get("index", ()))
        names = [name for name in names if name not in (*RESERVED_COLUMNS, *traits) or name == "is_edited"]
        columns = result.read("plots", names).to_pandas(types_mapper=NULLABLE_DTYPES.get)
        plot_ids = columns.get("plot_id", pd.Series([None]))
        if len(invalid_ids := plot_ids[plot_ids.isna() | plot_ids.duplicated()]) or plot_ids.empty:
            raise ResultError(
                f"{result.path}: the layer plots is empty, or has an empty or duplicate plot_id "
                f"({format_truncated_list(invalid_ids.unique())}). Give each plot a unique plot_id."
            )
        is_edited = np.zeros(len(columns), bool)
        if "is_edited" in columns:
            is_edited |= columns.pop("is_edited").to_numpy(bool, na_value=False)
        with connect_database(result.path) as database:
            if (saved := load_feature_checksums(database, "plots")) is not None:
                checksums = compute_feature_checksums(database, "plots")["checksum"]
                is_edited |= ~np.isin(checksums, saved["checksum"])
        shapes = shapely.make_valid(
            frame.read_shapes(result, "plots"), method="structure", keep_collapsed=False
        )
        shapes[shapely.is_missing(shapes)] = shapely.Polygon()
        return cls(columns[["plot_id", *columns.columns.drop("plot_id")]], shapes, is_edited)

    @property
    def keys(self) -> pd.Index:
        return to_plot_keys(self.columns["plot_id"])

    def apply_corrections(
        self, corrected: Self, digests: dict[str, str], previous_digests: dict[str, str]
    ) -> Self:
        """Return these plots with the geometry and columns of `corrected` wherever their source is unchanged.

        `digests` are those of the source of these plots, and `previous_digests` of that of `corrected`.
        """

        def is_unchanged(name: str) -> bool:
            return digests.get(name) == previous_digests.get(name)

        base = corrected if is_unchanged(GEOMETRY) else self
        source_columns, corrected_columns = (
            plots.columns.set_axis(plots.keys).reindex(base.keys).reset_index(drop=True)
            for plots in (self, corrected)
        )
        columns = dict(source_columns.items()) | {"plot_id": base.columns["plot_id"]}
        source_names = {name.casefold() for name in columns}
        for name in corrected_columns.columns.drop("plot_id"):
            # A column that the user added has neither digest, so it counts as unchanged.
            if is_unchanged(name) and (name in columns or name.casefold() not in source_names):
                columns[name] = corrected_columns[name]
        return type(self)(pd.DataFrame(columns), base.shapes, base.is_edited)


def to_plot_keys(plot_ids: pd.Series) -> pd.Index:
    """Return `plot_ids` as text, which is the same whichever numeric type a file stores them in."""
    return pd.Index(plot_ids.convert_dtypes().astype("string"))


def compute_source_digests(plot_layer: PlotLayer, plot_buffer: object) -> dict[str, str]:
    """Return a digest of the geometry and of each column of `plot_layer`, each with the plot IDs."""
    plot_ids = plot_layer.columns["plot_id"].tolist()
    values = {name: column.tolist() for name, column in plot_layer.columns.items()}
    values[GEOMETRY] = [plot_layer.shapes.to_wkb(hex=True).tolist(), plot_layer.shapes.crs, plot_buffer]
    return {name: compute_fingerprint([plot_ids, value])[:16] for name, value in values.items()}
