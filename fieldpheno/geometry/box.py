"""Axis-aligned pixel rectangles and their subdivision."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, final

import numpy as np


class Size(NamedTuple):
    width: int
    height: int


@final
@dataclass(frozen=True, order=True, slots=True)
class Box:
    """The half-open row range [`top`, `bottom`) and column range [`left`, `right`)."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_image(cls, image: np.ndarray) -> Self:
        return cls(0, 0, image.shape[0], image.shape[1])

    @classmethod
    def from_points(cls, points: np.ndarray) -> Self:
        """Return the bounding box of the (column, row) `points`, or an empty box if one is infinite."""
        if not np.isfinite(points).all():
            return cls(0, 0, 0, 0)
        (left, top), (right, bottom) = np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))
        return cls(int(top), int(left), int(bottom), int(right))

    @property
    def height(self) -> int:
        return max(self.bottom - self.top, 0)

    @property
    def width(self) -> int:
        return max(self.right - self.left, 0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    def __and__(self, other: Self) -> Self:
        return Box(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def expand(self, margin: int) -> Self:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def align_to(self, step: int) -> Self:
        """Return the smallest enclosing box whose edges are multiples of `step`."""
        return Box(
            self.top - self.top % step,
            self.left - self.left % step,
            self.bottom + -self.bottom % step,
            self.right + -self.right % step,
        )

    def to_slices(self, outer: Self, stride: int = 1) -> tuple[slice, slice]:
        """Return the slices of this box in an array that covers `outer` at `stride` pixels per element."""
        return (
            slice((self.top - outer.top) // stride, (self.bottom - outer.top) // stride),
            slice((self.left - outer.left) // stride, (self.right - outer.left) // stride),
        )

    def contains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (rows >= self.top) & (rows < self.bottom) & (columns >= self.left) & (columns < self.right)

    def split(self, size: Size) -> Iterator[Self]:
        """Partition this box into boxes of at most `size`, in row-major order."""
        for top in range(self.top, self.bottom, size.height):
            for left in range(self.left, self.right, size.width):
                yield Box(top, left, top + size.height, left + size.width) & self
