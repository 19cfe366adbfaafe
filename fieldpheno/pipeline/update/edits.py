"""Detection of the features that were added, changed or removed since the traits were computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import shapely

from fieldpheno.output.checksums import (
    FEATURE_CHECKSUM,
    ID_COLUMNS,
    compute_feature_checksums,
    load_feature_checksums,
)
from fieldpheno.output.editor import ResultEditor


@dataclass
class EditedLayer:
    """The features of a layer, in the order of their fids. A layer that does not exist is empty."""

    editor: ResultEditor
    name: str
    fids: pd.Index
    boxes: np.ndarray
    """The envelope of each feature, or None if it has no geometry."""
    is_changed: np.ndarray
    """Whether the feature is new, or has another outline or id."""
    removed: np.ndarray
    """The `FEATURE_CHECKSUM` of each deleted feature, and of the previous state of each changed one."""
    has_checksums: bool
    """False for a result of an earlier release, in which this class detects no change."""

    @classmethod
    def load(cls, editor: ResultEditor, name: str) -> Self:
        current, fids = np.empty(0, FEATURE_CHECKSUM), pd.Index([], dtype=np.int64)
        if editor.has_layer(name):
            current, fids = (
                compute_feature_checksums(editor.database, name),
                editor.read_frame(name, []).index,
            )
        has_checksums = load_feature_checksums(editor.database, "plants") is not None
        saved = load_feature_checksums(editor.database, name) if has_checksums else current
        saved = current[:0] if saved is None else saved
        is_changed = ~np.isin(current["checksum"], saved["checksum"])
        removed = saved[~np.isin(saved["checksum"], current["checksum"])]
        return cls(editor, name, fids, to_boxes(current), is_changed, removed, has_checksums)

    @property
    def changed_boxes(self) -> np.ndarray:
        """The envelopes of the changed features before and after the edit, and of the deleted ones."""
        return np.concatenate([to_boxes(self.removed), self.boxes[self.is_changed]])

    def read_numbers(self, *columns: str) -> pd.DataFrame:
        """Return `columns` as floats by fid, with NaN for NULL and for text."""
        if not len(self.fids):
            return pd.DataFrame(index=self.fids, columns=list(columns), dtype=float)
        frame = self.editor.read_frame(self.name, columns)
        return frame.apply(pd.to_numeric, errors="coerce").astype(float)

    def read_shapes(self, indices: np.ndarray) -> np.ndarray:
        """Return the valid polygons of the features at `indices`. One without area is an empty polygon."""
        if not len(fids := self.fids[indices]):
            return np.empty(0, object)
        shapes = self.editor.read_shapes(self.name, fids)
        is_invalid = ~shapely.is_valid(shapes)
        shapes[is_invalid] = shapely.make_valid(shapes[is_invalid], method="structure", keep_collapsed=False)
        shapes[~(shapely.area(shapes) > 0)] = shapely.Polygon()
        return shapes

    def find_near(self, shapes: np.ndarray) -> np.ndarray:
        """Return the indices of the features whose envelopes intersect that of any of `shapes`."""
        return np.unique(self._tree.query(shapes)[1]) if len(shapes) else np.empty(0, np.int64)

    def write_columns(self, indices: np.ndarray, columns: dict | pd.DataFrame) -> None:
        """Store `columns`, which have one row for each of the features at `indices`."""
        if len(fids := self.fids[indices]):
            self.editor.update_rows(self.name, pd.DataFrame(columns).set_axis(fids))

    def assign_missing_ids(self) -> pd.Series:
        """Give a new id to each feature that has none or shares one, and return the new ids by fid.

        QGIS leaves the id of a drawn feature empty, and copies that of a split one.
        """
        column = ID_COLUMNS[self.name]
        if column is None or not len(self.fids):
            return pd.Series(dtype=np.int64)
        ids = self.editor.read_frame(self.name, [column])[column].replace("", None)
        numbers = pd.to_numeric(ids, errors="coerce")
        ids = ids if self.name == "plots" else numbers.where((numbers > 0) & (numbers % 1 == 0))
        is_duplicate = ids.iloc[np.argsort(self.is_changed, kind="stable")].duplicated().sort_index()
        needs_id = (ids.isna() | is_duplicate).to_numpy()
        # At least the fid, which SQLite never reuses, so that a deleted feature's id is not reused either.
        offsets = np.arange(needs_id.sum())
        first_id = int(np.max(numbers[np.isfinite(numbers)].to_numpy(), initial=0)) + 1
        new_ids = np.maximum.accumulate(np.maximum(self.fids[needs_id] - offsets, first_id)) + offsets
        self.is_changed |= needs_id
        self.write_columns(needs_id, {column: new_ids})
        return pd.Series(new_ids, self.fids[needs_id])

    def mark_edited(self, is_edited: np.ndarray) -> None:
        """Set the column `is_edited` where `is_edited` is true. It is never reset."""
        was_edited = self.read_numbers("is_edited")["is_edited"].to_numpy()
        is_stale = np.isnan(was_edited) | (is_edited & (was_edited != 1))
        self.write_columns(is_stale, {"is_edited": is_edited[is_stale]})

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.boxes)


def to_boxes(checksums: np.ndarray) -> np.ndarray:
    """Return the envelope of each `FEATURE_CHECKSUM` as a polygon, or None if it has none."""
    return shapely.box(*checksums["envelope"][:, [0, 2, 1, 3]].T)
