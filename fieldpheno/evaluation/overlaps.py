"""The overlap matrix of two instance label images, and the metrics derived from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Overlaps:
    true_ids: np.ndarray
    predicted_ids: np.ndarray
    true_px: np.ndarray
    predicted_px: np.ndarray
    intersection_px: np.ndarray
    """One row for each true instance, and one column for each predicted instance."""

    @classmethod
    def from_labels(cls, truth: np.ndarray, predicted: np.ndarray) -> Self:
        """Count the pixels of each pair of ids in `truth` and `predicted`. Id 0 is the background."""
        is_foreground = (truth > 0) | (predicted > 0)
        # The appended zeros make row 0 and column 0 the background, even in an image without any.
        true_ids, rows = np.unique(np.append(truth[is_foreground], 0), return_inverse=True)
        predicted_ids, columns = np.unique(np.append(predicted[is_foreground], 0), return_inverse=True)
        counts = np.bincount(
            rows * len(predicted_ids) + columns, minlength=len(true_ids) * len(predicted_ids)
        )
        table = counts.reshape(len(true_ids), -1)
        return cls(true_ids[1:], predicted_ids[1:], table.sum(1)[1:], table.sum(0)[1:], table[1:, 1:])

    def exclude_partial(self, partial_ids: np.ndarray) -> Self:
        """Drop the true `partial_ids` and the predictions that lie mostly inside one, as PhenoBench does."""
        rows = ~np.isin(self.true_ids, partial_ids)
        columns = ~(2 * self.intersection_px[~rows] > self.predicted_px).any(0)
        return type(self)(
            self.true_ids[rows],
            self.predicted_ids[columns],
            self.true_px[rows],
            self.predicted_px[columns],
            self.intersection_px[np.ix_(rows, columns)],
        )

    @property
    def iou(self) -> np.ndarray:
        return self.intersection_px / (self.true_px[:, None] + self.predicted_px - self.intersection_px)

    @property
    def matches(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column indices of the pairs with IoU above 0.5, which are necessarily one-to-one."""
        rows, columns = np.nonzero(self.iou > 0.5)
        return rows, columns

    def compute_symmetric_best_dice(self) -> float:
        """Return the smaller of the two directed means of each instance's best Dice score."""
        if not self.intersection_px.size:
            return float(len(self.true_ids) == len(self.predicted_ids))
        dice = 2 * self.intersection_px / (self.true_px[:, None] + self.predicted_px)
        return float(min(dice.max(0).mean(), dice.max(1).mean()))


def compute_panoptic_quality(images: list[Overlaps]) -> float | None:
    """Return the panoptic quality pooled over the instances of all `images`, or None if there are none."""
    instance_count = sum(len(image.true_ids) + len(image.predicted_ids) for image in images)
    return (
        float(2 * sum(image.iou[image.matches].sum() for image in images) / instance_count)
        if instance_count
        else None
    )
