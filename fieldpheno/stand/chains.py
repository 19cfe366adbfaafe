"""Assignment of crop plants to rows. Positions are (x, y) in millimeters, and points are x + 1j * y."""

import numpy as np
import pandas as pd

from fieldpheno.stand.links import compute_lateral_tolerance, find_row_neighbors, label_chains
from fieldpheno.stand.rows import TYPICAL_NULL_EVIDENCE, RowGeometry, estimate_row_geometry

_MAX_LINK_IN_SPACINGS = 12
_MIN_PLANT_COUNT = 3
"""Fewer plants can line up by chance. They make a row only in a plot, and where a row has room."""


def link_plants(
    positions: np.ndarray, plot_of_plant: np.ndarray, plot_corners: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Chain plants into rows that end at the borders of their plots. Plot -1 is the ground outside all plots.

    `plot_corners` has the shape (plots, 4, 2) and holds each plot's smallest rectangle, or NaN. Returns two
    tables. The first has, by plant index, the `row` and `plot` of each plant that is in a row, its `along`
    and `lateral` coordinates, and the `origin` and `heading` of those axes. The second has each plot's
    `origin` and `heading`, and its `length` along the rows and `width` across them.
    """
    corners = plot_corners @ [1, 1j]
    sides = np.diff(corners[:, :3])
    long_sides = np.where(np.abs(sides[:, 0]) >= np.abs(sides[:, 1]), *sides.T)
    preferred_heading = _average_headings(long_sides) if np.isfinite(long_sides).any() else None
    geometry = estimate_row_geometry(positions, np.ones(len(positions)), preferred_heading)
    plots = _orient_plots(corners, geometry, plot_of_plant, preferred_heading or 1)

    # A plot's rows are parallel, so its heading replaces a local one that contradicts it.
    plot_headings = np.append(plots["heading"], np.nan)[plot_of_plant]
    is_contradicted = np.abs((geometry.headings * plot_headings.conj()).imag) > 0.5
    geometry = geometry._replace(headings=np.where(is_contradicted, plot_headings, geometry.headings))
    max_distance = _MAX_LINK_IN_SPACINGS * geometry.spacing_mm
    chains = label_chains(find_row_neighbors(positions, geometry, max_distance, 2.0 * plot_of_plant[:, None]))

    chain_headings = np.exp(0.5j * np.angle(_sum_by_group(chains, geometry.headings**2, len(chains))))[chains]
    headings = np.where(np.isnan(plot_headings), chain_headings, plot_headings)
    origins = np.nan_to_num(np.append(plots["origin"], 0)[plot_of_plant])
    local = (positions @ [1, 1j] - origins) * headings.conj()
    plants = pd.DataFrame(
        {"row": chains, "plot": plot_of_plant, "along": local.real, "lateral": local.imag}
        | {"origin": origins, "heading": headings}
    )
    plants["row"] = _select_rows(plants, geometry)[chains]
    return plants[plants["row"] >= 0], plots


def _average_headings(headings: np.ndarray) -> complex:
    """Average directions without sign. With angles doubled, opposite ones add up instead of cancelling."""
    return complex(np.exp(0.5j * np.angle(np.nansum(np.exp(2j * np.angle(headings))))))


def _sum_by_group(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(groups, values.real, count) + 1j * np.bincount(groups, values.imag, count)


def _orient_plots(
    corners: np.ndarray, geometry: RowGeometry, plot_of_plant: np.ndarray, default_heading: complex
) -> pd.DataFrame:
    field_heading = _average_headings(geometry.headings) if len(plot_of_plant) else default_heading
    doubled = _sum_by_group(plot_of_plant + 1, geometry.headings**2, len(corners) + 1)[1:]
    headings = np.exp(0.5j * np.angle(doubled + 1e-3 * field_heading**2))
    # All point the same way, so that positions within different plots are comparable.
    headings[(headings / field_heading).real < 0] *= -1
    origins = corners.mean(axis=1)
    local = (corners - origins[:, None]) * headings.conj()[:, None]
    sizes = {"length": np.ptp(local.real, axis=1), "width": np.ptp(local.imag, axis=1)}
    return pd.DataFrame({"origin": origins, "heading": headings} | sizes)


def _select_rows(plants: pd.DataFrame, geometry: RowGeometry) -> np.ndarray:
    """Return for each chain its row, or -1. In a plot, collinear chains are one row with a long gap."""
    chains = plants.groupby("row").agg(
        plot=("plot", "first"), lateral=("lateral", "mean"), size=("plot", "size")
    )
    chains = chains.rename_axis("chain").sort_values(["plot", "lateral"])
    is_new = (chains["plot"].diff() != 0) | (chains["lateral"].diff() > compute_lateral_tolerance(geometry))
    chains["row"] = (is_new | (chains["plot"] < 0)).cumsum() - 1
    rows = chains.groupby("row").agg(
        plot=("plot", "first"), lateral=("lateral", "mean"), size=("size", "sum")
    )
    is_in_plot, max_sizes = rows["plot"] >= 0, rows.groupby("plot")["size"].transform("max")
    is_major = rows["size"] >= np.minimum(np.maximum(_MIN_PLANT_COUNT, max_sizes / 4), max_sizes)
    major_laterals = rows["lateral"].where(is_major & is_in_plot).groupby(rows["plot"])
    row_spacing = rows[is_major & is_in_plot].groupby("plot")["lateral"].diff().median()
    clearance = np.fmin(rows["lateral"] - major_laterals.ffill(), major_laterals.bfill() - rows["lateral"])
    is_free_row = (rows["size"] >= _MIN_PLANT_COUNT) & (
        geometry.compute_reliability(TYPICAL_NULL_EVIDENCE) > 0
    )
    is_row = np.where(is_in_plot, is_major | (clearance > 0.7 * row_spacing), is_free_row)
    return np.where(is_row, is_row.cumsum() - 1, -1)[chains["row"].sort_index()]
