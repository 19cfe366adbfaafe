from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import CRS

from fieldpheno.errors import FieldphenoError, PlotsError
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import locate_points
from fieldpheno.plots.layout import project_plots, read_plot_layer
from tests.helpers.mosaics import NORTH, UTM, WEST
from tests.helpers.plots import make_box, make_transform, save_plots

TWO_PLOTS = [make_box(1, 1, 3, 2), make_box(4, 1, 5, 2)]


def load_plots(path, id_column=None, inward_m=0):
    return project_plots(
        read_plot_layer(path, id_column),
        Georeference(make_transform(0.1), CRS(UTM)),
        Box(0, 0, 100, 100),
        inward_m,
    )


def approx_areas(plots):
    return pytest.approx(plots.local_frame.compute_area_m2(plots.shapes).tolist(), rel=0.005)


@pytest.mark.parametrize(
    ("name", "crs"), [("p.shp", "EPSG:3857"), ("p.gpkg", UTM), ("p.geojson", "EPSG:4326")]
)
def test_buffer_is_in_meters_for_any_format_and_crs(tmp_path, name, crs):
    plots = load_plots(save_plots(tmp_path / name, TWO_PLOTS, crs, Name=["ä", "b"]), "NAME", inward_m=0.25)
    assert approx_areas(plots) == [0.75, 0.25]
    assert plots.columns.to_dict("list") == {"plot_id": ["ä", "b"], "Name": ["ä", "b"]}


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_crs_of_a_shapefile_without_prj_is_inferred(tmp_path, crs):
    save_plots(tmp_path / "p.shp", TWO_PLOTS, crs).with_suffix(".prj").unlink()
    assert approx_areas(load_plots(tmp_path / "p.shp")) == [2, 1]


def test_projected_geojson_without_crs_uses_the_mosaic_crs(tmp_path):
    path = tmp_path / "bare.geojson"
    path.write_text(
        gpd.read_file(save_plots(tmp_path / "p.gpkg", TWO_PLOTS)).set_crs(None, allow_override=True).to_json()
    )
    assert approx_areas(load_plots(path)) == [2, 1]


def test_invalid_shapes_are_repaired_or_reported(tmp_path, caplog):
    shapes = [
        shapely.Polygon([(1, -1), (2, -2), (2, -1), (1, -2)]),
        shapely.MultiPoint(make_box(3, 1, 4, 3).exterior.coords[:4]),
        shapely.LineString(make_box(5, 1, 6, 4).exterior),
        shapely.Point(7, -7),
        None,
        make_box(1, 5, 3, 6),
        make_box(2, 5, 4, 6),
        make_box(4, 5, 5, 6),
    ]
    plots = load_plots(save_plots(tmp_path / "p.geojson", shapes))
    assert approx_areas(plots) == [1, 2, 3, 0, 0, 2, 2, 1]
    assert "plot 4, 5 has no area" in caplog.text
    assert "plot 6, 7 overlaps" in caplog.text


def test_corner_points_with_the_same_id_form_a_plot(tmp_path):
    corners = [shapely.Point(point) for shape in TWO_PLOTS for point in shape.exterior.coords[:4]]
    plots = load_plots(save_plots(tmp_path / "p.gpkg", corners, plot=list("bbbbaaaa")), "plot")
    assert plots.columns.plot_id.tolist() == ["b", "a"]
    assert approx_areas(plots) == [2, 1]


def test_points_require_a_negative_buffer(tmp_path):
    path = save_plots(tmp_path / "p.gpkg", [shapely.Point(2, -2)])
    with pytest.raises(PlotsError, match="fieldpheno grid"):
        load_plots(path)
    assert approx_areas(load_plots(path, inward_m=-1)) == [np.pi]


def test_reserved_column_names_are_prefixed(tmp_path):
    columns = {"Area_m2": [7, 8], "plot_id": ["x", "x"], "fid": ["a", "a"], "Date": ["p", "q"]}
    actual = load_plots(save_plots(tmp_path / "p.geojson", TWO_PLOTS, **columns)).columns
    assert actual.to_dict("list") == {"plot_id": [1, 2]} | {
        f"user_{name}": cells for name, cells in columns.items()
    }


def test_error_for_plots_outside_the_mosaic_reports_both_extents(tmp_path):
    with pytest.raises(PlotsError, match=r"x 500100 to 500101, .* mosaic x 500000 to 500010"):
        load_plots(save_plots(tmp_path / "p.gpkg", [make_box(100, 0, 101, 1)]))


@pytest.mark.parametrize(
    ("names", "id_column", "message"),
    [
        (["a", "a"], "entry", "several plots have the entry a"),
        (["a", None], "entry", "empty in row 2"),
        (["a", "b"], "entri", "Did you mean entry"),
    ],
)
def test_invalid_id_column_is_rejected(tmp_path, names, id_column, message):
    with pytest.raises(PlotsError, match=message):
        read_plot_layer(save_plots(tmp_path / "p.gpkg", TWO_PLOTS, entry=names), id_column)


@pytest.mark.parametrize(("content", "message"), [(None, "does not exist"), (b"\0junk", "cannot be read")])
def test_unreadable_file_is_rejected(tmp_path, content, message):
    if content:
        (tmp_path / "p.gpkg").write_bytes(content)
    with pytest.raises(PlotsError, match=message):
        read_plot_layer(tmp_path / "p.gpkg")


def test_point_is_assigned_to_at_most_one_plot():
    plots = np.array([shapely.box(0, 0, 2, 2), shapely.box(1, 0, 3, 2), shapely.box(3, 0, 4, 2)])
    assert locate_points(plots, np.array([[1.2, 1], [1.8, 1], [3, 1], [9, 9]])).tolist() == [0, 1, 1, -1]


@pytest.mark.parametrize("angle", [0, 30, 90, 125])
@pytest.mark.parametrize(("along_m", "across_m"), [(0.5, 0.1), (0, 0.25), (1, -0.2)])
def test_buffer_pair_follows_the_long_axis(tmp_path, angle, along_m, across_m):
    def rotate_box(*bounds):
        return shapely.affinity.rotate(make_box(*bounds), angle, (5, -5))

    path = save_plots(tmp_path / "p.gpkg", [rotate_box(2, 4, 8, 5)])
    expected = rotate_box(2 + along_m, 4 + across_m, 8 - along_m, 5 - across_m)
    actual = shapely.affinity.translate(load_plots(path, None, (along_m, across_m)).shapes[0], -WEST, -NORTH)
    assert actual.hausdorff_distance(expected) < 0.001


def test_data_frames_are_read_like_files(tmp_path):
    frame = gpd.read_file(save_plots(tmp_path / "p.gpkg", TWO_PLOTS, Plot=[12, 11])).set_index("Plot")
    field_book = pd.DataFrame(
        {"Plot": [11.0, 12.0], "Line": pd.Categorical(["007", "1.10"]), 5: [1.125, None]}
    )
    layer = read_plot_layer(frame.rename_geometry("shape"), "Plot", field_book)
    expected = {"plot_id": [12, 11], "Plot": [12, 11], "Line": ["1.10", "007"], "5": [None, 1.125]}
    assert layer.columns.to_dict("list") == expected
    assert layer.shapes.area.tolist() == [2, 1]
    assert list(frame.columns) == ["geometry"]


def test_unique_column_named_like_a_plot_id_is_the_default_id(tmp_path):
    path = save_plots(tmp_path / "p.gpkg", TWO_PLOTS, id=[5, 6], Plot=[7, 7], PlotNo=[10, 1])
    assert read_plot_layer(path).columns.plot_id.tolist() == [10, 1]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("UTF-8", ["Désirée", "Hörnchen"]), ("CP1252", ["Désirée", "Œil"]), ("GBK", ["郑单958", "先玉335"])],
)
def test_encoding_of_a_shapefile_without_cpg_is_detected(tmp_path, encoding, names):
    gpd.GeoDataFrame({"name": names}, geometry=TWO_PLOTS, crs=UTM).to_file(
        tmp_path / "p.shp", encoding=encoding
    )
    (tmp_path / "p.cpg").unlink()
    assert read_plot_layer(tmp_path / "p.shp").columns["name"].tolist() == names


@pytest.mark.parametrize(
    ("name", "truncated_name", "message"),
    [
        ("p.shp", "p.shp", "is truncated"),
        ("p.shp", "p.dbf", r"complete \.shx and \.dbf"),
        ("p.gpkg", "p.gpkg", "if it is truncated"),
        ("p.geojson", "p.geojson", "if it is truncated"),
    ],
)
def test_truncated_file_is_rejected(tmp_path, name, truncated_name, message):
    path = save_plots(tmp_path / name, TWO_PLOTS * 5, code=list("abcdefghij"))
    content = (tmp_path / truncated_name).read_bytes()
    (tmp_path / truncated_name).write_bytes(content[: len(content) * 6 // 10])
    with pytest.raises(PlotsError, match=message):
        read_plot_layer(path)


@pytest.mark.parametrize("name", ["new!p.gpkg", "p.gpkg;2.gpkg"])
def test_path_is_not_parsed_as_a_uri(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    save_plots(tmp_path / "two.gpkg", TWO_PLOTS).rename(name)
    save_plots(tmp_path / "p.gpkg", TWO_PLOTS[:1])
    assert len(read_plot_layer(Path(name)).shapes) == 2


def test_path_that_is_not_utf_8_is_rejected(tmp_path):
    with pytest.raises(FieldphenoError, match="not a valid UTF-8 path"):
        read_plot_layer(tmp_path / "Fl\udce4che.gpkg")


@pytest.mark.parametrize(("crs", "is_reported"), [("EPSG:23032", True), ("EPSG:4326", False)])
def test_inaccurate_datum_shift_is_reported(tmp_path, caplog, crs, is_reported):
    load_plots(save_plots(tmp_path / "p.gpkg", TWO_PLOTS, crs))
    assert ("different datums" in caplog.text) == is_reported
