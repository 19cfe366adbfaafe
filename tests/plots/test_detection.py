from dataclasses import replace

import cv2
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from click.testing import CliRunner
from rasterio.vrt import WarpedVRT

from fieldpheno import make_grid
from fieldpheno.cli.main import main
from fieldpheno.errors import OutputError, PlotsError
from fieldpheno.plots.detection.alignment import align_lines
from tests.helpers.plots import read_plots
from tests.helpers.trials import Trial, draw_random_trial, save_trial

GUARDED_TRIAL = Trial(guard_counts=(1, 2), angle=25, bare_fraction=0.1, pixel_size=0.12, margin=1)


@pytest.fixture(scope="module")
def guarded_mosaic(tmp_path_factory):
    return save_trial(tmp_path_factory.mktemp("trial") / "trial.tif", GUARDED_TRIAL)


def measure_error_m(plots, expected_centers):
    offsets = shapely.get_coordinates(plots.centroid) - expected_centers.reshape(-1, 2)
    return np.linalg.norm(offsets, axis=1).max()


def test_command_writes_named_plots_without_guards_and_a_preview(tmp_path, guarded_mosaic):
    np.savetxt(tmp_path / "map.csv", np.arange(128, 100, -1).reshape(4, 7), "%d", ",")
    arguments = [
        "grid",
        "--detect",
        guarded_mosaic,
        "--rows",
        "4",
        "--columns",
        "7",
        "--ids",
        tmp_path / "map.csv",
    ]
    result = CliRunner().invoke(main, [*arguments, "--plot-buffer", "0.5,0.1", "-o", tmp_path / "g.gpkg"])
    assert result.exit_code == 0, result.output
    plots = read_plots(tmp_path / "g.gpkg")
    assert plots.index.tolist() == list(range(128, 100, -1))
    assert measure_error_m(plots, GUARDED_TRIAL.centers) < 0.15
    # The sown area of 3 × 1.2 m excludes the alleys, and is then buffered.
    sides = np.linalg.norm(
        np.diff(shapely.get_coordinates(plots.geometry[128].oriented_envelope)[:3], axis=0), axis=1
    )
    assert sorted(sides) == pytest.approx([1, 2], abs=0.2)
    preview = cv2.imread(tmp_path / "g_preview.png")
    is_outline = (preview == (0, 255, 255)).all(axis=2)
    assert cv2.connectedComponents(is_outline.astype(np.uint8))[0] - 1 == 28


@pytest.mark.parametrize(
    ("trial", "is_multispectral"),
    [
        (Trial(angle=-70, skew=3, has_surroundings=True, margin=6, pixel_size=0.12), True),
        (Trial((4, 6), (0, 1), sown_row_count=2, row_spacing=0.75, side_gap=0, cover=0.5, margin=1), False),
        (
            Trial(
                (6, 9), (1, 1), sown_row_count=1, row_spacing=0.8, side_gap=0, cover=0.4, plant_spacing=0.4
            ),
            False,
        ),
        (Trial((6, 5), path_width=2.5, angle=10, margin=1, pixel_size=0.12), False),
        (Trial((1, 8), angle=40), False),
    ],
    ids=["surroundings", "two-row plots", "single rows of plants", "path", "one row"],
)
def test_detected_centers_match_the_trial(tmp_path, trial, is_multispectral):
    mosaic = save_trial(tmp_path / "trial.tif", trial, is_multispectral)
    output = make_grid(
        detect=mosaic, rows=trial.counts[0], columns=trial.counts[1], output=tmp_path / "g.gpkg"
    )
    assert measure_error_m(read_plots(output), trial.centers) < 0.2


def test_approximate_corners_select_and_orient_the_plots(tmp_path, guarded_mosaic):
    corners = GUARDED_TRIAL.to_map([[3.8, 5.3], [4.3, -0.3], [1.2, 0.2], [0.8, 4.7]])
    plots = read_plots(make_grid(corners, 3, 5, tmp_path / "g.gpkg", detect=guarded_mosaic))
    assert measure_error_m(plots, GUARDED_TRIAL.centers[:0:-1, 4::-1]) < 0.15


def test_staggered_column_is_shifted():
    image, centers = np.zeros((120, 80), np.float32), np.moveaxis(np.mgrid[20:120:40, 10:80:20][::-1], 0, -1)
    expected = centers.copy()
    expected[:, 2, 1] += 5
    for x, y in expected.reshape(-1, 2):
        image[y - 14 : y + 14, x - 7 : x + 7] = 1
    rings = centers[:, :, None] + [[-7, -14], [7, -14], [7, 14], [-7, 14]]
    assert align_lines(image, rings, (40, 20)).mean(axis=2) == pytest.approx(expected, abs=0.5)


def test_counts_that_exceed_the_trial_are_rejected(tmp_path, guarded_mosaic):
    with pytest.raises(PlotsError, match=r"no grid of 8 × 12 plots.* has (6 × 11|11 × 6) cells"):
        make_grid(None, 8, 12, tmp_path / "g.gpkg", detect=guarded_mosaic)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "trial",
    [Trial(bare_fraction=1), Trial(length=5, alley=-1, side_gap=0, row_spacing=0.5, cover=0.5, angle=30)],
    ids=["soil", "row crop"],
)
def test_mosaic_without_plots_is_rejected(tmp_path, trial):
    with pytest.raises(PlotsError, match="shows no grid"):
        make_grid(None, 4, 7, tmp_path / "g.gpkg", detect=save_trial(tmp_path / "field.tif", trial))


def test_existing_preview_is_not_overwritten(tmp_path, guarded_mosaic):
    (tmp_path / "g_preview.png").write_bytes(b"mine")
    with pytest.raises(OutputError, match="--overwrite"):
        make_grid(None, 4, 7, tmp_path / "g.gpkg", detect=guarded_mosaic)
    assert (tmp_path / "g_preview.png").read_bytes() == b"mine"


@pytest.mark.parametrize("seed", range(2))
def test_random_trial_is_detected(tmp_path, seed):
    trial = replace(draw_random_trial(seed), counts=(3, 8), jitter=0, margin=3, pixel_size=0.12)
    output = make_grid(None, 3, 8, tmp_path / "g.gpkg", detect=save_trial(tmp_path / "trial.tif", trial))
    centers = shapely.get_coordinates(read_plots(output).centroid)
    # A trial that is rotated by half a turn looks the same.
    errors_m = [
        np.linalg.norm(centers[::sign] - trial.centers.reshape(-1, 2), axis=1).max() for sign in (1, -1)
    ]
    assert min(errors_m) < 0.25


@pytest.mark.parametrize(
    ("series", "mosaic_pattern", "rows", "columns"),
    [("potato_series", "MOSAIC/2_40_*.tif", 10, 14), ("wheat_series", "5band/*_DAP_34_*.tif", 20, 11)],
)
def test_real_plots_contain_a_detected_center(tmp_path, real_data, series, mosaic_pattern, rows, columns):
    directory = real_data / "orthos" / series
    with rasterio.open(next(directory.glob(mosaic_pattern))) as source:
        center = Affine.translation(source.width / 2, source.height / 2)
        size = max(source.shape)
        transform = source.transform @ center @ Affine.rotation(35) @ Affine.translation(-size / 2, -size / 2)
        with WarpedVRT(source, transform=transform, width=size, height=size) as rotated:
            rasterio.shutil.copy(rotated, tmp_path / "rotated.tif", driver="GTiff")
    output = make_grid(None, rows, columns, tmp_path / "g.gpkg", detect=tmp_path / "rotated.tif")
    detected = read_plots(output)
    expected = gpd.read_file(next(directory.rglob("*.shp"))).to_crs(detected.crs)
    assert expected.intersects(detected.centroid.union_all()).mean() >= 0.95
