"""New traits for the edited plants, leaves, weeds and canopy pieces. No outline is changed."""

import logging

import numpy as np
import pandas as pd
import shapely

from fieldpheno.pipeline.update.edits import EditedLayer
from fieldpheno.pipeline.update.imagery import Imagery
from fieldpheno.pipeline.update.outlines import (
    measure_heights_cm,
    measure_leaves,
    measure_outlines,
    measure_pixels,
)
from fieldpheno.traits.morphology import estimate_bbch

logger = logging.getLogger(__name__)

_MIN_COVERED_FRACTION = 0.25
"""A leaf of which plants cover less has been removed from its plant."""


def update_patches(layer: EditedLayer, imagery: Imagery) -> None:
    """Measure the changed features of the layer `weeds` or `canopy`."""
    layer.assign_missing_ids()
    shapes = layer.read_shapes(layer.is_changed)
    traits = measure_outlines(shapes, imagery)[["area_cm2"]]
    if layer.name == "weeds":
        traits["is_cut"] = measure_pixels(shapes, imagery)["is_cut"]
    layer.write_columns(layer.is_changed, traits)
    layer.mark_edited(layer.is_changed)


def update_plants(plants: EditedLayer, leaves: EditedLayer, imagery: Imagery) -> None:
    """Measure the changed `plants` and `leaves`, and assign and count the leaves."""
    plants.assign_missing_ids()
    leaves.assign_missing_ids()
    shapes = plants.read_shapes(plants.is_changed)
    traits = measure_outlines(shapes, imagery).join(measure_pixels(shapes, imagery))
    if len(shapes) and imagery.height_sampler:
        traits["height_cm"] = measure_heights_cm(shapes, imagery)
    plants.write_columns(plants.is_changed, traits)

    is_edited = plants.is_changed
    if len(leaves.fids) or len(leaves.removed):
        plant_of_leaf = _update_leaves(plants, leaves, imagery)
        is_edited = is_edited | _count_leaves(plants, leaves, plant_of_leaf)
    plants.mark_edited(is_edited)


def _update_leaves(plants: EditedLayer, leaves: EditedLayer, imagery: Imagery) -> np.ndarray:
    """Assign and measure `leaves`, and return the index of each one's plant, or -1."""
    plant_rows = plants.read_numbers("plant_id", "center_x", "center_y")
    leaf_rows = leaves.read_numbers("plant_id", "is_edited")
    stored_plants = pd.Index(plant_rows["plant_id"]).get_indexer(leaf_rows["plant_id"])
    is_edited = leaves.is_changed | (leaf_rows["is_edited"] == 1).to_numpy()
    plant_of_leaf = _assign_leaves(plants, leaves, stored_plants, is_edited)
    plant_of_leaf[shapely.is_missing(leaves.boxes)] = -1

    plant_values = np.vstack([plant_rows.to_numpy(), np.full(3, np.nan)])[plant_of_leaf]
    is_stale = leaves.is_changed | (plant_of_leaf != stored_plants) | (plant_of_leaf < 0)
    is_stale &= is_edited | (plant_of_leaf >= 0)
    traits = measure_leaves(leaves.read_shapes(is_stale), plant_values[is_stale, 1:], imagery)
    leaves.write_columns(is_stale, traits.assign(plant_id=pd.array(plant_values[is_stale, 0], "Int64")))
    shapes = leaves.read_shapes(leaves.is_changed)
    traits = measure_outlines(shapes, imagery)[["area_cm2"]].join(measure_pixels(shapes, imagery))
    leaves.write_columns(leaves.is_changed, traits)
    leaves.mark_edited(is_edited)
    if orphan_count := (is_edited & (plant_of_leaf < 0)).sum():
        logger.warning(
            "Edited leaves without a plant are not counted (%d). Set their plant_id, or draw a plant.",
            orphan_count,
        )
    return plant_of_leaf


def _assign_leaves(
    plants: EditedLayer, leaves: EditedLayer, stored_plants: np.ndarray, is_edited: np.ndarray
) -> np.ndarray:
    """Return each leaf's plant index: `stored_plants` if that plant is unchanged, else by overlap, or -1."""
    (indices,) = np.nonzero(np.append(plants.is_changed, True)[stored_plants])
    shapes, stored = leaves.read_shapes(indices), stored_plants[indices]
    candidates = plants.find_near(shapes)
    plant_shapes = plants.read_shapes(candidates)
    leaf_indices, shape_indices = shapely.STRtree(plant_shapes).query(shapes, "intersects")
    areas = shapely.area(shapely.intersection(shapes[leaf_indices], plant_shapes[shape_indices]))
    fractions, plant_indices = areas / shapely.area(shapes)[leaf_indices], candidates[shape_indices]
    # Where plants overlap, a leaf stays with its own.
    order = np.argsort(
        fractions + ((plant_indices == stored[leaf_indices]) & (fractions > 0.5)), kind="stable"
    )
    best = np.full(len(indices), -1)
    best[leaf_indices[order]] = plant_indices[order]
    best[np.bincount(leaf_indices, fractions, len(indices)) < _MIN_COVERED_FRACTION] = -1
    # A leaf that lies on an unchanged plant but has the id of another was assigned to it by the user.
    is_explicit = np.where(
        best < 0, is_edited[indices], ~np.append(plants.is_changed, True)[best] & (stored >= 0)
    )
    plant_of_leaf = stored_plants.copy()
    plant_of_leaf[indices] = np.where(is_explicit, stored, best)
    return plant_of_leaf


def _count_leaves(plants: EditedLayer, leaves: EditedLayer, plant_of_leaf: np.ndarray) -> np.ndarray:
    """Store leaf counts and growth stages, and return which plants' leaves changed.

    Unedited leaves whose plant no longer exists are deleted.
    """
    plant_rows = plants.read_numbers("leaf_count", "bbch", "is_cut")
    leaf_rows, has_plant = leaves.read_numbers("area_cm2", "is_edited"), plant_of_leaf >= 0
    leaves.editor.delete_rows(leaves.name, leaves.fids[~has_plant & (leaf_rows["is_edited"] != 1)])
    counts = np.bincount(plant_of_leaf[has_plant], minlength=len(plant_rows))
    is_changed = counts != plant_rows["leaf_count"].fillna(0).to_numpy()
    is_changed[plant_of_leaf[has_plant & leaves.is_changed]] = True
    # A plant whose leaves were not drawn has an unknown number of them.
    traits = pd.DataFrame({"leaf_count": pd.Series(counts, dtype="Int64").mask(counts == 0)})
    if plant_rows["bbch"].notna().any():
        areas_cm2 = leaf_rows["area_cm2"].fillna(0).to_numpy()
        stages = estimate_bbch(plant_of_leaf[has_plant], areas_cm2[has_plant], len(counts))
        is_unknown = (counts == 0) | (plant_rows["is_cut"] == 1).to_numpy()
        traits["bbch"] = pd.Series(stages, dtype="Int64").mask(is_unknown)
    plants.write_columns(is_changed | plants.is_changed, traits[is_changed | plants.is_changed])
    return is_changed
