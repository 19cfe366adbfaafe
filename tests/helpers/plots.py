"""Test data for plots. Shapes are in meters east and north of the mosaic's top left corner."""

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine

from tests.helpers.mosaics import NORTH, UTM, WEST, save_raster

SOIL_RGB, LEAF_RGB = (140, 115, 90), (60, 140, 40)


def make_transform(pixel_size_m):
    return Affine(pixel_size_m, 0, WEST, 0, -pixel_size_m, NORTH)


def make_box(left, top, right, bottom):
    """Return a rectangle. `top` and `bottom` are distances southward."""
    return shapely.box(left, -bottom, right, -top)


def save_plots(path, shapes, crs=UTM, **columns):
    map_shapes = shapely.transform(np.array(shapes), lambda points: points + np.array([WEST, NORTH]))
    gpd.GeoDataFrame(columns, geometry=map_shapes, crs=UTM).to_crs(crs).to_file(path)
    return path


def save_coarse_mosaic(path, green_row_count=20):
    """Save 10 × 10 m at 5 cm/px, with a green strip starting 2 m from the top and no data below 8 m."""
    rgba = np.full((200, 200, 4), (*SOIL_RGB, 255), np.uint8)
    rgba[40 : 40 + green_row_count, :, :3] = LEAF_RGB
    rgba[160:, :, 3] = 0
    return save_raster(path, rgba, colors="red green blue alpha", transform=make_transform(0.05))


def read_plots(path):
    return gpd.read_file(path, layer="plots").set_index("plot_id")
