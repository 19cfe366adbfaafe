"""Registration of all flights to each other: by their plants where those are linked, else by their pixels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
import shapely

from fieldpheno.campaign.initial_match import MAX_SHIFT_M, SimilarityTransform
from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.manifest import GEOPACKAGE_NAME, Manifest
from fieldpheno.campaign.overview import OverviewGrid, read_overview
from fieldpheno.campaign.pixel_registration import register_overview
from fieldpheno.campaign.registration import Warp
from fieldpheno.common.files import compute_fingerprint
from fieldpheno.mosaic.reader import open_mosaic

PLANT_GROUP = -1
"""The group of the flights that are linked. Its frame is that of the tracks."""
_PLANT_PRECISION_M = 0.02
_PIXEL_PRECISION_PX = 1
"""In pixels of the overview, which is at least as coarse as either mosaic."""
_MAX_FLIGHT_DISTANCE = 2
"""A mosaic is compared with this many before it. The field changes too much for more to help."""
_REGION_STEP_M = 4


@dataclass(frozen=True)
class Alignment:
    """A flight's position among the flights of its `group`, which are registered to each other."""

    group: int
    warp: Warp
    """From the flight's own georeferencing to the frame of its group."""
    method: str | None = None
    """`plants` or `pixels`, or None for the only flight of a group."""
    precision_m: float = _PLANT_PRECISION_M


class PixelMatcher:
    """Registers pairs of mosaics around `plot_shapes`, and caches the transforms in `manifest`."""

    def __init__(self, campaign: LinkedCampaign, plot_shapes: np.ndarray, manifest: Manifest) -> None:
        self._campaign, self._manifest = campaign, manifest
        self._plot_region = shapely.box(*shapely.total_bounds(plot_shapes)).buffer(MAX_SHIFT_M)
        self._cached = {} if manifest.overwrite else manifest[GEOPACKAGE_NAME].registrations
        self._used: dict[str, tuple[complex, complex] | None] = {}
        self.read_overview: Callable[[int, OverviewGrid], np.ndarray] = lru_cache(4)(self._read_overview)

    def choose_grid(self, *indices: int) -> OverviewGrid:
        """Return a grid on the part of the plots' region that the flights `indices` cover."""
        extents = shapely.envelope([self._campaign.footprints[index] for index in indices])
        region = self._plot_region & shapely.union_all(extents)
        # Rounded outward, so that moving one plot does not invalidate the cache.
        steps = np.nan_to_num(region.bounds) / _REGION_STEP_M
        bounds = _REGION_STEP_M * np.r_[np.floor(steps[:2]), np.floor(steps[2:]) + 1]
        gsd_mm = max(self._campaign.results[index].info["gsd_mm"] for index in indices)
        return OverviewGrid.from_region(shapely.box(*bounds), gsd_mm / 1000)

    def register_pair(self, index: int, reference_index: int) -> SimilarityTransform | None:
        """Return the transform from the flight `index` to `reference_index`, or None if it is ambiguous."""
        indices, campaign = (index, reference_index), self._campaign
        grid, names = self.choose_grid(*indices), [campaign.results[item].path.name for item in indices]
        fingerprints = [self._manifest[name].inputs for name in names]
        key = compute_fingerprint([names, fingerprints, grid, campaign.frame.local_frame.origin])[:16]
        if key in self._cached:
            self._used[key] = self._cached[key]
        else:
            overview, reference = (self.read_overview(item, grid) for item in indices)
            transform = register_overview(overview, reference, grid)
            self._used[key] = (complex(transform.rotation), complex(transform.shift)) if transform else None
        return SimilarityTransform(*parameters) if (parameters := self._used[key]) else None

    def save_cache(self) -> None:
        self._manifest.update_entry(GEOPACKAGE_NAME, registrations=self._used)

    def _read_overview(self, index: int, grid: OverviewGrid) -> np.ndarray:
        flight = self._campaign.flights[index]
        mosaic = open_mosaic(flight.ortho, flight.settings.bands, flight.settings.gsd)
        return read_overview(mosaic, self._campaign.frame, grid)


def align_flights(campaign: LinkedCampaign, matcher: PixelMatcher | None = None) -> dict[int, Alignment]:
    """Return the alignment of each finished flight, by flight index. Without `matcher` only plants count."""
    alignments = {index: Alignment(index, Warp()) for index in campaign.results}
    linked_indices = [
        index for index in campaign.links.registrations if len(campaign.observations[index].points)
    ]
    for index in linked_indices:
        method = "plants" if len(linked_indices) > 1 else None
        alignments[index] = Alignment(PLANT_GROUP, campaign.links.registrations[index].warp, method)
    if matcher is None:
        return alignments
    indices = sorted(alignments)
    for distance, position in product(range(1, _MAX_FLIGHT_DISTANCE + 1), range(len(indices))):
        if position < distance:
            continue
        index, other_index = indices[position], indices[position - distance]
        if alignments[index].group == alignments[other_index].group:
            continue
        if alignments[index].group == PLANT_GROUP:
            index, other_index = other_index, index
        if transform := matcher.register_pair(index, other_index):
            precision_m = _PIXEL_PRECISION_PX * matcher.choose_grid(index, other_index).pixel_size_m
            for item in (index, other_index):
                if not alignments[item].method:
                    alignments[item] = replace(alignments[item], method="pixels", precision_m=precision_m)
            alignments |= _merge_group(alignments, index, other_index, transform)
    matcher.save_cache()
    return alignments


def _merge_group(
    alignments: Mapping[int, Alignment], index: int, other_index: int, transform: SimilarityTransform
) -> dict[int, Alignment]:
    """Return the group of the flight `index` in the frame of `other_index`, to which `transform` maps it."""
    source, target = alignments[index], alignments[other_index]
    to_target = target.warp.transform @ transform @ source.warp.transform.invert()
    # The plant group is never the source, so these warps have no distortion.
    return {
        member: replace(alignment, group=target.group, warp=Warp(to_target @ alignment.warp.transform))
        for member, alignment in alignments.items()
        if alignment.group == source.group
    }
