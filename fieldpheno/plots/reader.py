"""Reading of the features in a vector file."""

import warnings
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from fieldpheno.common.encoding import detect_encoding
from fieldpheno.common.files import to_gdal_path
from fieldpheno.common.strings import format_truncated_list, make_unique_name
from fieldpheno.errors import PlotsError

MAX_FEATURE_COUNT = 1_000_000
_SHAPEFILE_SIGNATURE = (9994).to_bytes(4)


def read_features(path: Path) -> gpd.GeoDataFrame:
    """Return the 2D features of the plots layer in the vector file `path`, indexed by feature ID."""
    source = to_gdal_path(path)
    if not path.exists():
        raise PlotsError(f"{path} does not exist. Check the path.")
    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL warns about shapes that are repaired later.
            _check_shapefile_size(path)
            layer = _choose_layer(path)
            info = pyogrio.read_info(source, layer)
            if info["features"] > MAX_FEATURE_COUNT:
                raise PlotsError(
                    f"{path} has more than {MAX_FEATURE_COUNT:,} features. Check that it contains plots."
                )
            is_undeclared = info["driver"] == "ESRI Shapefile" and info["encoding"] != "UTF-8"
            features = pyogrio.read_dataframe(
                source,
                layer,
                encoding=_detect_attribute_encoding(path, layer) if is_undeclared else None,
                force_2d=True,
                fid_as_index=True,
                on_invalid="fix",
                datetime_as_string=True,
            )
    except (DataSourceError, DataLayerError, UnicodeDecodeError, OSError) as error:
        if path.suffix.lower() == ".shp":
            hint = "A shapefile requires its complete .shx and .dbf files in the same directory."
        else:
            hint = "Copy it again if it is truncated, or export it as a GeoPackage, shapefile or GeoJSON."
        cause = str(error).replace(source, path.name).partition(";")[0].rstrip(". ")
        raise PlotsError(f"{path} cannot be read ({cause}). {hint}") from error
    if len(features) < info["features"] and info["driver"] != "ESRI Shapefile":  # It counts deleted records.
        raise PlotsError(
            f"{path} is damaged: only {len(features)} of its features can be read. Copy it again."
        )
    if features.empty:
        raise PlotsError(f"{path} has no features. Draw the plots, or create them with `fieldpheno grid`.")
    return features


def _check_shapefile_size(path: Path) -> None:
    """Reject a truncated .shp file, whose missing shapes GDAL would return as NULL."""
    if path.suffix.lower() == ".shp" and path.is_file():
        with path.open("rb") as file:
            header = file.read(28)
        expected_size, size = 2 * int.from_bytes(header[24:]), path.stat().st_size
        if header.startswith(_SHAPEFILE_SIGNATURE) and size < expected_size:
            raise PlotsError(
                f"{path} is truncated: it has {size:,} of {expected_size:,} bytes. Copy it again."
            )


def _detect_attribute_encoding(path: Path, layer: str) -> str:
    # Latin-1 maps each byte to one character, so encoding the text restores the stored bytes.
    table = pyogrio.read_dataframe(to_gdal_path(path), layer, encoding="ISO-8859-1", read_geometry=False)
    cells = [*table.columns, *table.select_dtypes(["string", "object"]).to_numpy().ravel()]
    text = "\n".join(dict.fromkeys(cell for cell in cells if isinstance(cell, str)))
    if not (encoding := detect_encoding(text.encode("latin-1"))):
        raise PlotsError(
            f"{path} has text in an unknown encoding. Export it as a GeoPackage, or add its .cpg file."
        )
    return encoding.upper().replace("_", "-")


def copy_features(frame: gpd.GeoDataFrame, label: Path) -> gpd.GeoDataFrame:
    """Return `frame` in the form that `read_features` returns. `label` identifies it in messages."""
    if not isinstance(frame, gpd.GeoDataFrame) or frame.active_geometry_name is None:
        raise PlotsError(f"{label} has no geometry column. Pass a path or a GeoDataFrame.")
    if not 0 < len(frame) <= MAX_FEATURE_COUNT:
        raise PlotsError(f"{label} has {len(frame):,} rows. Pass 1 to {MAX_FEATURE_COUNT:,} features.")
    columns = copy_columns(frame.drop(columns=frame.active_geometry_name))
    shapes = frame.geometry.force_2d().reset_index(drop=True)
    geometry_name = make_unique_name("geometry", columns, "_")
    return gpd.GeoDataFrame(columns.assign(**{geometry_name: shapes}), geometry=geometry_name)


def copy_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the named index levels and the columns of `frame`, as uniquely named numbers or strings."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    columns: dict[str, pd.Series] = {}
    for name, values in frame.reset_index(levels).reset_index(drop=True).items():
        if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object:
            values = values.astype(object).infer_objects()
        typed_values = values if values.dtype.kind in "biuf" else values.astype("string")
        columns[make_unique_name(str(name), columns, "user_")] = typed_values.convert_dtypes()
    return pd.DataFrame(columns, index=range(len(frame)))


def _choose_layer(path: Path) -> str:
    """Return the layer named `plots`, else the only polygon layer, else the only layer with geometry."""
    geometry_types = {
        name: geometry_type
        for name, geometry_type in pyogrio.list_layers(to_gdal_path(path))
        if geometry_type
    }
    plot_layers = [name for name in geometry_types if name.lower() in ("plots", "plot")]
    polygon_layers = [name for name, geometry_type in geometry_types.items() if "Polygon" in geometry_type]
    for candidates in (plot_layers, polygon_layers, list(geometry_types)):
        if len(candidates) == 1:
            return candidates[0]
    if not geometry_types:
        raise PlotsError(f"{path} is a table without geometry. Pass plot attributes with --field-book.")
    raise PlotsError(
        f"{path} has several layers ({format_truncated_list(geometry_types)}). "
        "Rename the layer that contains the plots to `plots`."
    )
