"""Scoring of stand counts, as `run` gives them, against labeled plant positions."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import geopandas
import numpy as np
import shapely

from fieldpheno.common.progress import track_progress
from fieldpheno.datasets.samples import DatasetItem, GroundTruth
from fieldpheno.errors import DatasetError
from fieldpheno.evaluation.matching import score_counts
from fieldpheno.geometry.local_frame import LocalFrame
from fieldpheno.output.reader import Result, open_result
from fieldpheno.pipeline.run import run_flight
from fieldpheno.pipeline.settings import Settings
from fieldpheno.plots.reader import read_features

type Features = str | Path | geopandas.GeoDataFrame


def score_image_counts(
    items: Sequence[DatasetItem], settings: Settings, tolerance_cm: float | None
) -> dict[str, float | None]:
    """Run each of `items` as a mosaic of its own, and score its plants against the labeled ones."""
    if settings.gsd is None:
        raise DatasetError("The images have no scale, which counting requires. Add it, as in --gsd 3.3.")
    true_centers, predicted_centers = [], []
    with TemporaryDirectory() as directory, track_progress("Scoring", len(items)) as advance:
        for item in items:
            truth, image_path = item.read(), Path(directory, "image.tif")
            cv2.imencode(".tif", truth.sample.rgb[..., ::-1])[1].tofile(image_path)
            with _suppress_run_messages():
                result_path = run_flight(image_path, image_path.with_suffix(".gpkg"), settings)
            # The map of a plain image is in meters, with y up from its top left corner.
            predicted_centers.append(_read_centers(open_result(result_path)) * [100, -100])
            true_centers.append(_compute_true_centers(truth) * settings.gsd / 10)
            result_path.unlink()
            advance()
    return score_counts(true_centers, predicted_centers, tolerance_cm)


def score_result_counts(
    plants: Features, result_path: Path, area: Features | None, tolerance_cm: float | None
) -> dict[str, float | None]:
    """Score a result against the points or polygons `plants`, within the polygons `area` if there are any."""
    result = open_result(result_path)
    if "plants" not in result.columns:
        raise DatasetError(
            f"{result_path} has no layer `plants`. Specify a flight's GeoPackage with --result."
        )
    mosaic = result.open_mosaic()
    local_frame = LocalFrame.from_georeference(mosaic.georeference, mosaic.bounds)
    true_centers = shapely.get_coordinates(shapely.centroid(_read_geometries(plants, result)))
    footprint = shapely.from_wkb(result.read("flown")["geometry"][0].as_py())
    if not shapely.contains_xy(footprint, true_centers).any():
        raise DatasetError(f"No labeled plant lies on the mosaic of {result_path}. Check the labels' CRS.")
    areas = [footprint] if area is None else _read_geometries(area, result)
    true_parts, predicted_parts = (
        [100 * local_frame.to_meters(centers[shapely.contains_xy(polygon, centers)]) for polygon in areas]
        for centers in (true_centers, _read_centers(result))
    )
    return score_counts(true_parts, predicted_parts, tolerance_cm)


def _read_geometries(source: Features, result: Result) -> np.ndarray:
    features = source if isinstance(source, geopandas.GeoDataFrame) else read_features(Path(source))
    crs = result.read_crs("plants")
    return (features.to_crs(crs) if crs and features.crs else features).geometry.dropna().to_numpy()


def _read_centers(result: Result) -> np.ndarray:
    return result.read_frame("plants", ["center_x", "center_y"]).dropna().to_numpy(float)


def _compute_true_centers(truth: GroundTruth) -> np.ndarray:
    """Return the (x, y) of each labeled plant, in pixels."""
    if truth.points is not None:
        return truth.points[:, ::-1]
    rows, columns = np.nonzero(truth.sample.plants)
    _, plant_indices, areas = np.unique(
        truth.sample.plants[rows, columns], return_inverse=True, return_counts=True
    )
    return np.column_stack([np.bincount(plant_indices, axis + 0.5) / areas for axis in (columns, rows)])


@contextmanager
def _suppress_run_messages() -> Iterator[None]:
    """The messages would name a temporary file, and repeat for each image."""
    logger = logging.getLogger("fieldpheno")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
