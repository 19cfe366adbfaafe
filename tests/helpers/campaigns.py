import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pytest
import shapely

import fieldpheno
from tests.helpers.mosaics import NORTH, UTM, WEST
from tests.helpers.plots import LEAF_RGB, SOIL_RGB
from tests.helpers.votes import PLOT_NAMES

PIXEL_SIZE_M = 0.1


def execute_sql(path, *statements):
    """Run `statements`, which change no geometry, on the GeoPackage `path`."""
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, None)  # The spatial index's triggers refer to these.
        for statement in statements:
            database.execute(statement)


def list_plot_corners(row_count=5, column_count=8):
    """Return the (left, top) in meters of plots of 1 × 2 m, at a pitch of 1.5 × 3 m."""
    return [(3 + 1.5 * column, 3 + 3 * row) for row in range(row_count) for column in range(column_count)]


def render_trial(growth, seed=0, row_count=5, column_count=8):
    """Return an image of the plots, whose patchy cover is about `growth`, from 0 to 1."""
    shape = 30 * row_count + 50, 15 * column_count + 55
    rng, is_green = np.random.default_rng(seed), np.zeros(shape, bool)
    for left, top in np.rint(np.array(list_plot_corners(row_count, column_count)) / PIXEL_SIZE_M).astype(int):
        is_green[top : top + 20, left : left + 10] = np.kron(rng.random((10, 5)), np.ones((2, 2))) < growth
    noise = np.random.default_rng(round(100 * growth)).integers(-2, 3, (*shape, 3))
    return (np.where(is_green[..., None], LEAF_RGB, SOIL_RGB) + noise).astype(np.uint8)


@pytest.fixture(scope="session")
def trial(tmp_path_factory):
    """Return a directory with two flights in `mosaics` and their campaign in `results`.

    It is renamed after the run, so that the absolute paths stored in the results are stale.
    """
    directory = tmp_path_factory.mktemp("output") / "trial"
    for day, leaf_length in ((10, 6), (20, 9)):
        mosaic = directory / f"mosaics/2024-05-{day}.tif"
        fieldpheno.simulate(mosaic, width=3, height=2, gsd=2, leaf_length=leaf_length).unlink()
    plots = [
        shapely.box(WEST + x, NORTH - 1.95, WEST + x + 0.9, NORTH - 0.05) for x in (0.05, 1.05, 2.05, 3.05)
    ]
    columns = {"name": PLOT_NAMES, 'Yield "<t/ha>" & more': [1.5, 2, 3, 4]}
    geopandas.GeoDataFrame(columns, geometry=plots, crs=UTM).to_file(directory / "plots.gpkg")
    fieldpheno.run_campaign(
        directory / "mosaics", directory / "results", plots=directory / "plots.gpkg", plot_id="name"
    )
    return directory.rename(directory.with_name("Rüben & co"))
