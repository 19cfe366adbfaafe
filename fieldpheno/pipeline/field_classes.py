"""The class of every candidate of a field, and the output layers that follow from it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fieldpheno.geometry.local_frame import locate_points
from fieldpheno.output.numbering import concatenate_columns
from fieldpheno.segmentation.model import Thresholds
from fieldpheno.stand.candidates import FEATURE_COUNT, Candidates
from fieldpheno.stand.classification import Classification, classify_candidates
from fieldpheno.stand.closure import find_closed_canopy
from fieldpheno.traits.cover import UNCLUSTERED_WEED

type TableReader = Callable[[str], Iterable[pa.Table]]
"""Yields each block's table of the specified name."""

PLANT_COLUMNS = (
    "plant_id",
    "center_x",
    "center_y",
    "score",
    "area_cm2",
    "diameter_cm",
    "leaf_count",
    "is_cut",
)


class CandidateClass(IntEnum):
    PLANT = 0
    WEED = 1
    CANOPY = 2
    """A fragment of closed crop canopy."""


@dataclass(frozen=True)
class FieldClasses:
    """All arrays are in the order of `keys`, so that no result depends on the order of the blocks."""

    keys: np.ndarray
    classes: np.ndarray
    classification: Classification
    plants: pd.DataFrame
    """The traits and `plot` index of the candidates of class `PLANT`, in the order of their final ids."""

    @classmethod
    def from_blocks(
        cls,
        read_tables: TableReader,
        thresholds: Thresholds,
        gsd_mm: float,
        plot_shapes: np.ndarray | None,
        has_heights: bool,
    ) -> Self:
        keys = concatenate_columns(read_tables("candidates"), ["plant_id"])["plant_id"]
        order = np.argsort(keys)

        def read_column(name: str) -> np.ndarray:
            return columns.pop(name)[order]

        columns = concatenate_columns(
            read_tables("candidates"), [f"feature_{index}" for index in range(FEATURE_COUNT)]
        )
        candidates = Candidates.from_matrix(
            np.column_stack([read_column(name) for name in list(columns)])
        ).scale(gsd_mm)
        classification = classify_candidates(candidates, *thresholds.classification)
        columns = concatenate_columns(read_tables("candidates"), [*PLANT_COLUMNS, *["top_m"] * has_heights])
        traits = pd.DataFrame({name: read_column(name) for name in list(columns)}, copy=False)
        centers = traits[["center_x", "center_y"]].to_numpy()
        traits["plot"] = -1 if plot_shapes is None else locate_points(plot_shapes, centers)
        traits["score"] *= classification.crop_probabilities
        is_canopy = find_closed_canopy(candidates, classification.is_crop, traits["plot"].to_numpy())
        classes = np.select(
            [is_canopy, classification.is_crop],
            [CandidateClass.CANOPY, CandidateClass.PLANT],
            CandidateClass.WEED,
        )
        return cls(
            keys[order],
            classes,
            classification,
            traits[classes == CandidateClass.PLANT].reset_index(drop=True),
        )

    def read_layer(self, read_tables: TableReader, name: str) -> Iterator[pa.Table]:
        """Yield the blocks' rows of the layer `plants`, `leaves`, `weeds` or `canopy`."""
        if name == "weeds":
            yield from read_tables("weeds")
        candidate_class = {"weeds": CandidateClass.WEED, "canopy": CandidateClass.CANOPY}.get(
            name, CandidateClass.PLANT
        )
        for table in read_tables("leaves" if name == "leaves" else "plants"):
            table = table.filter(
                self.classes[np.searchsorted(self.keys, table["plant_id"].to_numpy())] == candidate_class
            )
            if name == "weeds":
                table = table.select(["plant_id", "area_cm2", "is_cut", "geometry"]).rename_columns(
                    {"plant_id": "weed_id"}
                )
            yield table.select(["area_cm2", "geometry"]) if name == "canopy" else table

    def sum_cover(self, cover_tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield each plot's pixels of `crop`, of `weed`, and of the crop that is in single `plants`."""
        for table in cover_tables:
            keys, counts = table["plant_id"].to_numpy(), table["pixel_count"].to_numpy()
            indices = np.searchsorted(self.keys, keys)
            is_known = np.append(self.keys, UNCLUSTERED_WEED - 1)[indices] == keys
            classes = np.where(is_known, np.append(self.classes, 0)[indices], CandidateClass.CANOPY)
            is_weed = (classes == CandidateClass.WEED) | (keys == UNCLUSTERED_WEED)
            plots, plot_of_row = np.unique(table["plot"].to_numpy(), return_inverse=True)
            masks = {"crop": ~is_weed, "weed": is_weed, "plants": classes == CandidateClass.PLANT}
            yield pa.table(
                {"plot": plots}
                | {name: np.bincount(plot_of_row, counts * mask) for name, mask in masks.items()}
            )
