"""Print the table of stand counts on real fields, from default runs.

python workflows/score_stand.py "$FIELDPHENO_DATA"
"""

import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import cv2
import geopandas
import rasterio
import shapely
from affine import Affine

import fieldpheno
from fieldpheno.output.reader import open_result

TOLERANCES_CM = {"beet": 4, "maize": 7, "potato": 12}
POTATO_TILE_COUNT = 10
POTATO_HELD_OUT_COLUMNS = range(7, 10)
"""The tile columns of `train/potato` that no shipped model has learned from."""


def resample_mosaic(source: Path, target: Path, factor: float, gsd_mm: float | None = None) -> Path:
    """Write `source` with `factor` times the pixels a side. `gsd_mm` also changes its ground size."""
    with rasterio.open(source) as dataset:
        pixels, transform, crs = dataset.read((1, 2, 3)).transpose(1, 2, 0), dataset.transform, dataset.crs
    pixels = cv2.resize(pixels, None, None, factor, factor, cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA)
    transform @= Affine.scale(gsd_mm / 1000 / transform.a if gsd_mm else 1 / factor)
    height, width, _ = pixels.shape
    with rasterio.open(
        target, "w", "GTiff", width, height, 3, crs, transform, "uint8", tiled=True
    ) as dataset:
        dataset.write(pixels.transpose(2, 0, 1))
    return target


def format_counts(scores: dict[str, Any]) -> str:
    counts = scores["counts"]
    return (
        f"{counts['matched']} of {counts['true']} matched, {counts['found']} in all; precision "
        f"{counts['precision'] or 0:.2f}, recall {counts['recall']:.2f}, F1 {counts['f1']:.3f}; "
        f"count error {counts['count_error']:.1f}"
    )


def build_cases(data: Path, directory: Path, model: str | None) -> dict[str, Callable[[], str]]:
    def run_mosaic(ortho: Path) -> tuple[Path, str]:
        path = fieldpheno.run(ortho, directory / "result.gpkg", overwrite=True, model=model)
        info = open_result(path).info
        return path, f"; `{info['model']}` at {info['working_gsd_mm']:.2g} mm/px"

    def score_mosaic(ortho: Path, plants: Path, area: Any, crop: str) -> str:
        path, note = run_mosaic(ortho)
        return (
            format_counts(fieldpheno.evaluate(plants, result=path, area=area, tolerance=TOLERANCES_CM[crop]))
            + note
        )

    def score_potato(factor: float) -> str:
        ortho = data / "orthos/potato_field/potato_field.tif"
        with rasterio.open(ortho) as dataset:
            (left, bottom, right, top), crs = dataset.bounds, dataset.crs
        width, columns = (right - left) / POTATO_TILE_COUNT, POTATO_HELD_OUT_COLUMNS
        area = shapely.box(left + width * columns.start, bottom, left + width * columns.stop, top)
        source = ortho if factor == 1 else resample_mosaic(ortho, directory / "potato.tif", factor)
        return score_mosaic(
            source,
            ortho.with_name("plants.geojson"),
            geopandas.GeoDataFrame(geometry=[area], crs=crs),
            "potato",
        )

    def score_images(name: str, gsd_mm: float, crop: str, **options: Any) -> str:
        options |= {"gsd": gsd_mm, "tolerance": TOLERANCES_CM[crop]}
        return format_counts(fieldpheno.evaluate(data / "check" / name, model, **options))

    def count_uncut(name: str, factor: float = 1, gsd_mm: float | None = None) -> str:
        ortho = data / "orthos" / name
        path, note = run_mosaic(
            ortho if factor == 1 else resample_mosaic(ortho, directory / "scaled.tif", factor, gsd_mm)
        )
        is_cut = open_result(path).read("plants", ["is_cut"])["is_cut"].to_pylist()
        return f"{is_cut.count(False)} uncut plants{note}"

    beet, lettuce = data / "orthos/beet_seedlings", "lettuce/lettuce.tif"
    return {
        "beet_seedlings": lambda: score_mosaic(
            beet / "beet_seedlings.tif", beet / "detected_plants.geojson", beet / "area.geojson", "beet"
        ),
        "potato_field, 2.7 mm/px": lambda: score_potato(1),
        "potato_field, 10.8 mm/px": lambda: score_potato(0.25),
        "maize_plots": lambda: score_images("maize_plots", 3.3, "maize"),
        "maize_in_residue": lambda: score_images("maize_in_residue", 7.8, "maize"),
        "lettuce": lambda: count_uncut(lettuce),
        "lettuce, 20 mm/px": lambda: count_uncut(lettuce, 1 / 2),
        "lettuce, 30 mm/px": lambda: count_uncut(lettuce, 1 / 3),
        "lettuce, enlarged to 4 mm/px": lambda: count_uncut(lettuce, 2.5),
        "lettuce, enlarged 4 times at 6 mm/px": lambda: count_uncut(lettuce, 4, 6),
        "soy, closed rows": lambda: count_uncut("soy/soy_ortho.tif"),
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("prefixes", nargs=-1)
@click.option("--model", help="Score this model instead of the default, on the fields that PREFIXES select.")
def main(data: Path, prefixes: tuple[str, ...], model: str | None) -> None:
    logging.getLogger("fieldpheno").setLevel(logging.ERROR)
    click.echo("| Field | Result |\n|---|---|")
    with TemporaryDirectory() as directory:
        for name, score in build_cases(data, Path(directory), model).items():
            if name.startswith(prefixes or ""):
                click.echo(f"| {name} | {score()} |")


if __name__ == "__main__":
    main()
