"""The provenance of a result: the single row of its `run_info` table."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.output.schema import FORMAT_VERSION
from fieldpheno.segmentation.model import Model


@dataclass(frozen=True)
class RunInfo:
    mosaic: Mosaic | None = None
    """The mosaic before any downsampling. For a campaign, the base map of the tracks."""
    flight_date: date | None = None
    model: Model | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keyed by option name. `Result.open_mosaic` reopens the mosaic with `bands` and `gsd_mm`."""
    crop: str | None = None
    working_gsd_mm: float | None = None
    """The resolution to which the mosaic was resampled."""
    warnings: Sequence[str] = ()

    def to_table(self, directory: Path) -> pa.Table:
        """Return the `run_info` table of a result that is stored in `directory`."""
        model_spec = self.model.model_spec if self.model else None
        row = {
            "format_version": FORMAT_VERSION,
            "program_version": version("fieldpheno"),
            "source": self.mosaic and str(self.mosaic.path.resolve()),
            "source_relative": self.mosaic and make_relative_path(self.mosaic.path, directory),
            "flight_date": self.flight_date and self.flight_date.isoformat(),
            "gsd_mm": self.mosaic and self.mosaic.gsd_mm,
            "model": self.model and self.model.name,
            "model_sha256": self.model and self.model.digest,
            "model_coarsest_gsd_mm": model_spec and model_spec.coarsest_gsd_mm,
            "settings": json.dumps(dict(self.settings), default=str, ensure_ascii=False),
            "crop": self.crop,
            "working_gsd_mm": self.working_gsd_mm,
            "warnings": json.dumps(list(self.warnings), ensure_ascii=False),
        }
        return pa.Table.from_pylist([row])


def make_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` in the form that QGIS uses, starting with "./" or "../"."""
    try:
        relative_path = Path(os.path.relpath(path.resolve(), directory.resolve())).as_posix()
    except ValueError:  # The paths are on different Windows drives.
        return path.resolve().as_posix()
    return relative_path if relative_path.startswith("../") else f"./{relative_path}"
