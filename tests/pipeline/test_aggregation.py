"""End-to-end tests of plot traits and heights."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Geod, Transformer
from rasterio.features import rasterize

import fieldpheno
from fieldpheno.errors import ConfigError, ElevationError
from fieldpheno.geometry.box import Size
from tests.helpers.mosaics import NORTH, UTM, WEST, save_raster
from tests.helpers.plots import LEAF_RGB, make_box, make_transform, read_plots, save_coarse_mosaic, save_plots
from tests.helpers.runs import make_field

STRIP_PLOT = make_box(1, 1, 3, 5)


def run_with_plots(directory, ortho, shapes, **options):
    plots = save_plots(directory / "plots.geojson", shapes, "EPSG:4326")
    return fieldpheno.run(ortho, directory / "out.gpkg", plots=plots, overwrite=True, **options)


def make_slope_elevations(strip_height_m=0.5):
    """Return elevations for the mosaic of `save_coarse_mosaic`, on a 4 cm grid with a margin of 1 m."""
    south_m, east_m = np.mgrid[:300, :300] * 0.04 - 0.98
    return (100 + 0.05 * east_m + 0.1 * south_m + strip_height_m * ((south_m > 2) & (south_m < 3))).astype(
        np.float32
    )


DSM_TRANSFORM = Affine.translation(-1, 1) @ make_transform(0.04)


def test_coarse_mosaic_yields_cover_and_indices_but_no_counts(tmp_path):
    shapes = [
        STRIP_PLOT,
        make_box(4, 5, 5, 6),
        make_box(6, 7, 7, 11),
        make_box(8, 8.5, 9, 9.5),
        make_box(20, 0, 21, 1),
        make_box(-1, 2, 1, 3),
    ]
    result = run_with_plots(tmp_path, save_coarse_mosaic(tmp_path / "o.tif"), shapes)
    plots = read_plots(result)
    assert plots.area_m2.tolist() == pytest.approx([8, 1, 4, 1, 1, 2], rel=0.002)
    assert plots.imaged_pct.tolist() == pytest.approx([100, 100, 25, 0, 0, 50], abs=0.01)
    assert plots.canopy_cover_pct.tolist() == pytest.approx([25, 0, 0, np.nan, np.nan, 100], nan_ok=True)
    assert plots.loc[6, ["gli_mean", "ngrdi_mean", "exg_mean"]].tolist() == pytest.approx(
        [180 / 380, 0.4, 0.75], abs=1e-4
    )
    assert plots[["plant_count", "plants_per_m2", "weed_cover_pct"]].isna().all(axis=None)
    assert "ndvi_mean" not in plots
    assert gpd.read_file(result, layer="plants").empty
    assert gpd.read_file(result, layer="flown").area_m2[0] == pytest.approx(80, rel=0.01)


def test_ndvi_and_ndre_are_means_over_the_entire_plot(tmp_path):
    bands = np.full((200, 200, 5), (0.05, 0.08, 0.1, 0.12, 0.15), np.float32)
    bands[40:60] = (0.02, 0.09, 0.03, 0.19, 0.57)
    ortho = save_raster(tmp_path / "o.tif", bands, transform=make_transform(0.05))
    plot = read_plots(run_with_plots(tmp_path, ortho, [STRIP_PLOT], bands="blue,green,red,rededge,nir")).loc[
        1
    ]
    assert plot.ndvi_mean == pytest.approx(0.75 * 0.2 + 0.25 * 0.9, abs=1e-4)
    assert plot.ndre_mean == pytest.approx(0.75 / 9 + 0.25 * 0.5, abs=1e-4)
    assert plot.canopy_cover_pct == 25


@pytest.mark.parametrize(
    "scenario", ["estimated terrain", "dtm", "feet", "degrees", "undeclared nodata", "ripe"]
)
def test_heights_are_relative_to_sloping_terrain(tmp_path, scenario):
    elevations, profile, options = make_slope_elevations(), {"transform": DSM_TRANSFORM}, {}
    if scenario == "dtm":
        options["dtm"] = save_raster(
            tmp_path / "dtm.tif",
            make_slope_elevations(0)[2::5, 2::5],
            transform=DSM_TRANSFORM @ Affine.scale(5),
        )
    if scenario == "degrees":
        (west, east), (north, south) = Transformer.from_crs(UTM, 4326, always_xy=True).transform(
            [WEST - 1, WEST + 11], [NORTH + 1, NORTH - 11]
        )
        profile = {
            "crs": "EPSG:4326",
            "transform": Affine((east - west) / 300, 0, west, 0, (south - north) / 300, north),
        }
    if scenario == "undeclared nodata":
        elevations[100:140, 50:70] = -9999
    dsm = save_raster(
        tmp_path / "dsm.tif", elevations / np.float32(0.3048 if scenario == "feet" else 1), **profile
    )
    if scenario == "feet":
        with rasterio.open(dsm, "r+") as dataset:
            dataset.units = ["US survey foot"]
    ortho = save_coarse_mosaic(tmp_path / "o.tif", green_row_count=0 if scenario == "ripe" else 20)
    plots = read_plots(
        run_with_plots(
            tmp_path, ortho, [STRIP_PLOT, make_box(5, 5, 7, 7), make_box(5, 8.5, 6, 9)], dsm=dsm, **options
        )
    )
    assert plots.height_cm.tolist() == pytest.approx([50, 0, np.nan], abs=1.5, nan_ok=True)


def test_height_is_null_under_a_closed_canopy_without_dtm(tmp_path, caplog):
    ortho = save_raster(
        tmp_path / "o.tif", np.full((200, 200, 3), LEAF_RGB, np.uint8), transform=make_transform(0.05)
    )
    dsm = save_raster(tmp_path / "dsm.tif", make_slope_elevations(), transform=DSM_TRANSFORM)
    assert read_plots(run_with_plots(tmp_path, ortho, [STRIP_PLOT], dsm=dsm)).height_cm.isna().all()
    assert "Add --dtm" in caplog.text


def test_unusable_elevation_models_are_rejected(tmp_path):
    ortho = save_coarse_mosaic(tmp_path / "o.tif")
    disjoint_dsm = save_raster(
        tmp_path / "disjoint.tif",
        make_slope_elevations(),
        transform=Affine.translation(99, 0) @ DSM_TRANSFORM,
    )
    with pytest.raises(ElevationError, match="does not overlap"):
        run_with_plots(tmp_path, ortho, [STRIP_PLOT], dsm=disjoint_dsm)
    with pytest.raises(ElevationError, match="is a color image"):
        run_with_plots(tmp_path, ortho, [STRIP_PLOT], dsm=ortho)
    with pytest.raises(ConfigError, match="--dtm requires --dsm"):
        run_with_plots(tmp_path, ortho, [STRIP_PLOT], dtm=disjoint_dsm)


def test_plants_are_assigned_to_plots_independently_of_block_size(tmp_path, monkeypatch):
    ortho = save_raster(tmp_path / "o.tif", make_field(2, 3), tiled=True)
    reference_plants = gpd.read_file(fieldpheno.run(ortho), layer="plants")
    canopy = rasterize(
        reference_plants.geometry, (256, 384), transform=make_transform(0.004), all_touched=True
    )
    dsm = save_raster(tmp_path / "dsm.tif", np.float32(50 + 0.2 * canopy), transform=make_transform(0.004))
    centers = shapely.points(reference_plants.center_x - WEST, reference_plants.center_y - NORTH)
    empty_circle = shapely.maximum_inscribed_circle(
        make_box(0, 0, 1.5, 1) - shapely.multipoints(centers).buffer(0.01)
    )
    shapes = [make_box(-1, -1, 0.7, 2), make_box(0.7, -1, 2, 2), make_box(3, 0, 4, 1)]
    result = run_with_plots(tmp_path, ortho, shapes, dsm=dsm)
    plots, plants = read_plots(result), gpd.read_file(result, layer="plants")

    assert plants.plot_id.tolist() == (1 + (plants.center_x > WEST + 0.7)).tolist()
    assert plots.plant_count.tolist() == pytest.approx(
        [*plants.plot_id.value_counts().sort_index(), np.nan], nan_ok=True
    )
    assert (plots.canopy_cover_pct * plots.imaged_pct * plots.area_m2).sum() == pytest.approx(
        plants.area_cm2.sum(), rel=0.01
    )
    uncut_plants = plants[~plants.is_cut]
    assert plots.leaf_count_mean[1] == pytest.approx(
        uncut_plants[uncut_plants.plot_id == 1].leaf_count.mean(), abs=1e-4
    )
    assert plants[plants.area_cm2 > 20].height_cm.to_numpy() == pytest.approx(20, abs=2)
    assert plants.bbch.isna().equals(plants.is_cut)
    distances = shapely.distance(centers[:, None], centers) + np.diag(np.full(len(centers), np.inf))
    assert plants.neighbour_cm.to_numpy() == pytest.approx(100 * distances.min(axis=1), rel=0.002)

    monkeypatch.setattr("fieldpheno.pipeline.run.choose_block_size", lambda *_: Size(960, 448))
    empty_plot = shapely.get_point(empty_circle, 0).buffer(0.02)
    assert read_plots(run_with_plots(tmp_path, ortho, [empty_plot])).plant_count[1] == 0
    small_block_result = run_with_plots(tmp_path, ortho, shapes, dsm=dsm)
    pd.testing.assert_frame_equal(read_plots(small_block_result), plots, atol=2e-3)
    pd.testing.assert_frame_equal(gpd.read_file(small_block_result, layer="plants"), plants, atol=2e-3)


def test_wheat_agrees_with_fieldimager_and_the_geodesic_area(real_data, tmp_path):
    directory = real_data / "orthos/wheat_series"
    options = {
        "plots": directory / "Shapefile/Shapefile.shp",
        "plot_id": "PlotName",
        "bands": "blue,green,red,rededge,nir",
    }
    expected = pd.read_csv(directory / "DataTotal.csv", dtype={"PlotName": str}).set_index(
        ["Date", "PlotName"]
    )
    for ortho in directory.glob("5band/*.tif"):
        plots = read_plots(fieldpheno.run(ortho, tmp_path, **options))
        assert len(plots) == 220
        assert (plots.ndvi_mean - expected.NDVI[ortho.name]).abs().mean(skipna=False) < 0.01
    geodesic_areas = [
        abs(Geod(ellps="WGS84").geometry_area_perimeter(shape)[0]) for shape in plots.to_crs(4326).geometry
    ]
    assert plots.area_m2.tolist() == pytest.approx(geodesic_areas, rel=0.01)
