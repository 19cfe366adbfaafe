"""Segmentation of a batch of clouds into labeled clouds and trait tables."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldpheno.common.csv_writer import write_csv
from fieldpheno.common.files import check_output_path
from fieldpheno.common.progress import track_progress
from fieldpheno.ears.clouds.cloud import compute_upright_rotation
from fieldpheno.ears.clouds.reader import READERS, list_cloud_files, read_cloud
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.labeler import EarLabeler
from fieldpheno.ears.model import SHIPPED_MODEL_NAME, load_model
from fieldpheno.ears.orientation import label_upright
from fieldpheno.ears.traits import EarTraits, measure_ear
from fieldpheno.errors import CloudError

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_EAR_COLUMNS = [
    *("cloud", "ear_id"),
    *(field.name for field in fields(EarTraits)),
    *("center_x", "center_y", "center_z", "point_count", "uncertainty"),
]
_UP_COLUMNS = ["up_x", "up_y", "up_z"]
_CLOUD_COLUMNS = ["cloud", "file", "ear_count", "point_count", "ear_share", "height", "error", *_UP_COLUMNS]


def segment_ears(
    clouds: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    up: str = "auto",
    model: str | Path = SHIPPED_MODEL_NAME,
    overwrite: bool = False,
    device: str = "auto",
) -> Path:
    """Write NAME.ply for each cloud, `ears.csv` and `clouds.csv` into `output`, and return `ears.csv`.

    `up` is an axis such as `-y`, a direction such as `0.1,-0.9,0.3`, or `auto` to estimate it for each cloud.
    An unusable cloud raises `CloudError` only after the results of all other clouds are written.
    """
    if up != "auto":
        compute_upright_rotation(up)  # Rejects an invalid value before any file is read.
    output = Path(output)
    files = _assign_unique_names(
        list_cloud_files([clouds] if isinstance(clouds, str | Path) else clouds, READERS)
    )
    ears_csv, clouds_csv = output / "ears.csv", output / "clouds.csv"
    result_paths = [ears_csv, clouds_csv, *(output / f"{name}.ply" for name in files)]
    input_paths = {path.resolve() for path in files.values()}
    for path in result_paths:
        # Passing all inputs for every result would make the check quadratic in the number of clouds.
        check_output_path(path, overwrite=overwrite, inputs=input_paths & {path.resolve()})
    labeler = EarLabeler(load_model(model)[0], device)
    ears, summaries, errors = [], [], []
    with track_progress("Finding ears", len(files)) as advance:
        for name, path in files.items():
            try:
                summary, rows = segment_cloud(labeler, path, output / f"{name}.ply", up)
            except CloudError as error:
                errors.append(str(error))
                summary, rows = {"error": str(error)}, []
            summaries.append({"cloud": name, "file": str(path)} | summary)
            ears += [{"cloud": name} | row for row in rows]
            advance()
    if len(errors) < len(files):
        write_csv(pd.DataFrame(ears, columns=_EAR_COLUMNS), ears_csv)
        count_dtypes = {"ear_count": "Int64", "point_count": "Int64"}
        write_csv(pd.DataFrame(summaries, columns=_CLOUD_COLUMNS).astype(count_dtypes), clouds_csv)
        success_count = len(files) - len(errors)
        logger.info(
            "Ears found: %d, in %d of %d clouds. See %s", len(ears), success_count, len(files), ears_csv
        )
    if errors:
        raise CloudError("\n".join(errors))
    return ears_csv


def segment_cloud(labeler: EarLabeler, path: Path, result_path: Path, up: str) -> tuple[Row, list[Row]]:
    """Write the labeled cloud to `result_path`, and return its summary row and one row per ear."""
    cloud = read_cloud(path)
    upright = label_upright(cloud, up, labeler.label_voxels)
    voxels, labels, rotation = upright.voxels, upright.labels, compute_upright_rotation(upright.up)
    if upright.up not in (up, "z"):
        logger.info("%s: the estimated up direction is %s. To override it, set --up.", path, upright.up)
    horizontal_extents = np.sort(np.ptp(np.quantile(voxels.centers[:, :2], [0.02, 0.98], axis=0), axis=0))
    if horizontal_extents[1] > 1.4 * max(1, horizontal_extents[0]):
        logger.warning("%s is much longer than it is high. If it lies on its side, set --up.", path)
    result_path.parent.mkdir(parents=True, exist_ok=True)
    write_ply(
        result_path,
        cloud.points,
        cloud.fields | {"ear_id": labels.ear_ids, "uncertainty": labels.uncertainty},
    )

    ear_point_indices, rows = np.flatnonzero(labels.ear_ids), []
    for ear_id, point_indices in pd.Series(ear_point_indices).groupby(labels.ear_ids[ear_point_indices]):
        points = cloud.points[point_indices]
        traits = asdict(measure_ear(points @ rotation, voxels.origin[2]))
        rows.append(
            {"ear_id": ear_id, "point_count": len(points)}
            | _round_values(traits | {"uncertainty": labels.uncertainty[point_indices].mean()})
            | dict(zip(("center_x", "center_y", "center_z"), points.mean(axis=0), strict=True))
        )
    sizes = _round_values({"ear_share": len(ear_point_indices) / len(cloud.points), "height": voxels.height})
    up_vector = dict(zip(_UP_COLUMNS, rotation[:, 2].round(4) + 0.0, strict=True))
    return {"ear_count": len(rows), "point_count": len(cloud.points)} | sizes | up_vector, rows


def _round_values(values: Row) -> Row:
    return {name: float(f"{value:.4g}") for name, value in values.items()}


def _assign_unique_names(files: list[Path]) -> dict[str, Path]:
    """Return `files` keyed by a unique name, which is the stem where possible.

    COLMAP names every cloud fused.ply, so duplicates are extended by the path parts that differ.
    """
    stem_counts = Counter(file.stem.lower() for file in files)
    directories = {file: [directory.name for directory in reversed(file.resolve().parents)] for file in files}
    part_counts = Counter(
        (file.stem.lower(), part) for file in files for part in {*directories[file], file.suffix}
    )
    files_by_name, name_counts = {}, Counter[str]()
    for file in files:
        stem = file.stem.lower()
        parts = [
            directory for directory in directories[file] if part_counts[stem, directory] < stem_counts[stem]
        ]
        suffix = [file.suffix[1:]] if part_counts[stem, file.suffix] < stem_counts[stem] else []
        name = "_".join([*parts, file.stem, *suffix])
        name_counts[name.lower()] += 1
        files_by_name[name if name_counts[name.lower()] == 1 else f"{name} ({name_counts[name.lower()]})"] = (
            file
        )
    return files_by_name
