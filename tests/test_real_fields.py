"""Tests of the shipped models on real imagery that is not in their training data."""

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine

import fieldpheno
from fieldpheno.mosaic.reader import open_mosaic
from tests.helpers.mosaics import TILED, save_raster


def compute_matched_fraction(actual_path, expected_path, layer):
    """Return the number of polygon pairs with IoU above 0.5, divided by the larger polygon count."""
    actual, expected = (
        geopandas.read_file(path, layer=layer).geometry for path in (actual_path, expected_path)
    )
    actual_indices, expected_indices = expected.sindex.query(actual, "intersects")
    intersection_area = actual.array[actual_indices].intersection(expected.array[expected_indices]).area
    iou = intersection_area / (
        actual.array[actual_indices].area + expected.array[expected_indices].area - intersection_area
    )
    assert len(actual) > 50
    return (iou > 0.5).sum() / max(len(actual), len(expected))


def test_beet_model_reaches_the_documented_match_counts(real_data):
    scores = fieldpheno.evaluate(real_data / "check/beet_tile")
    assert scores["plants"]["matched"] == 4
    assert scores["plants"]["found"] == 4
    assert scores["leaves"]["matched"] >= 18
    assert scores["leaves"]["found"] - scores["leaves"]["matched"] <= 1


@pytest.mark.parametrize("tile", ["beet_tile", "large_beets"])
def test_tiled_run_matches_untiled_run(real_data, tmp_path, tile):
    mosaic = open_mosaic(real_data / "check" / tile / f"{tile}.tif")
    pixels = mosaic.read(mosaic.bounds).rgb[:-5, :-13]
    margins = [(0, 4096 - size_px) for size_px in pixels.shape[:2]]
    ortho = save_raster(tmp_path / "padded.tif", np.pad(pixels, [*margins, (0, 0)], "symmetric"), **TILED)
    tiled = fieldpheno.run(ortho, tmp_path / "tiled.gpkg")
    untiled = fieldpheno.run(ortho, tmp_path / "untiled.gpkg", tile_size="4096x4096", overlap=0)
    assert compute_matched_fraction(tiled, untiled, "plants") >= 0.97
    assert compute_matched_fraction(tiled, untiled, "leaves") >= 0.97


@pytest.mark.parametrize("scale_factor", [1, 2, 3])
def test_lettuce_count_is_correct_with_default_options(real_data, tmp_path, scale_factor):
    ortho = real_data / "orthos/lettuce/lettuce.tif"
    if scale_factor > 1:
        mosaic = open_mosaic(ortho).resample_to(10 * scale_factor)
        grid = {"transform": mosaic.georeference.transform, "crs": mosaic.georeference.crs}
        ortho = save_raster(tmp_path / "downsampled.tif", mosaic.read(mosaic.bounds).rgb, **grid)
    result = fieldpheno.run(ortho, tmp_path)
    plants = geopandas.read_file(result, layer="plants")
    assert (~plants["is_cut"]).sum() == pytest.approx(92, abs=2)
    assert plants["leaf_count"].isna().all()


def test_beet_seedlings_are_told_from_weeds_by_their_rows(real_data, tmp_path):
    directory = real_data / "orthos/beet_seedlings"
    result = fieldpheno.run(directory / "beet_seedlings.tif", tmp_path)
    counts = fieldpheno.evaluate(
        directory / "detected_plants.geojson", result=result, area=directory / "area.geojson", tolerance=4
    )["counts"]
    assert counts["matched"] >= 64
    assert counts["found"] <= 78
    assert len(geopandas.read_file(result, layer="rows")) == 6


def test_missing_lettuces_are_counted_per_plot(real_data, tmp_path):
    ortho = real_data / "orthos/lettuce/lettuce.tif"
    mosaic = open_mosaic(ortho)
    # Left, top, right and bottom, in percent of the mosaic's width and height.
    boxes = [
        (7, 14, 27, 45),
        (37, 14, 59, 45),
        (72, 7, 93, 38),
        (8, 59, 28, 91),
        (39, 59, 61, 90),
        (74, 52, 96, 83),
    ]
    to_map = mosaic.georeference.transform @ Affine.scale(
        mosaic.bounds.width / 100, mosaic.bounds.height / 100
    )
    shapes = geopandas.GeoSeries([shapely.box(*box) for box in boxes], crs=mosaic.georeference.crs)
    layout = geopandas.GeoDataFrame(geometry=shapes.affine_transform(to_map.to_shapely()))
    plots = geopandas.read_file(
        fieldpheno.run(ortho, tmp_path, plots=layout, seeds_per_plot=16), layer="plots"
    )
    assert plots["missing_plant_count"].tolist() == [3, 0, 0, 0, 0, 1]
    assert plots["row_count"].tolist() == [4] * 6
    assert plots["establishment_pct"].tolist() == [81.25, 100, 100, 100, 100, 93.75]


def test_closed_canopy_gives_no_plants(real_data, tmp_path):
    result = fieldpheno.run(real_data / "orthos/soy/soy_ortho.tif", tmp_path)
    assert len(geopandas.read_file(result, layer="plants")) < 10
    assert len(geopandas.read_file(result, layer="canopy"))
