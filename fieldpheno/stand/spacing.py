"""The sown spacing of a trial, and the gaps in its rows. Lengths are in millimeters."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fieldpheno.stand.chains import link_plants

DOUBLE_STEP, GAP_STEP = 0.5, 1.5
"""A step between two plants is a double below the first, and a gap above the second, in sown spacings."""
_SMOOTHING_PLANT_COUNT = 7
_SOWN_QUANTILE = 0.9
"""Rows lose plants at their ends but gain none, so the longest ones show the sown length."""
_SIZE_CLASS_WIDTH = 0.35
"""Plots whose log length and log width fall in one class of this width are taken to be sown alike."""


class RowLayout(NamedTuple):
    row_of_plant: np.ndarray
    """An index into `rows`, or -1."""
    rows: pd.DataFrame
    """Each row's `plot` (an index, or -1) and `plant_count`."""
    vertices: pd.DataFrame
    """The `row` and the complex `point` of each vertex of the rows' lines, in order."""
    gaps: pd.DataFrame
    """`row`, `missing_plant_count`, and the complex points `start` and `end`."""
    steps: pd.DataFrame
    """`row` and `length` of each step from a plant to the next."""
    spacing: float
    """The sown spacing, or NaN if no row has two plants."""


def find_row_layout(
    positions: np.ndarray, plot_of_plant: np.ndarray, plot_corners: np.ndarray, spacing: float | None = None
) -> RowLayout:
    """Find the rows and gaps of the crop plants at `positions`. See `link_plants` for the parameters.

    Without `spacing`, the sown spacing is estimated from all rows together.
    """
    plants, plots = link_plants(positions, plot_of_plant, plot_corners)
    plants = plants.sort_values(["row", "along"])
    if len(plants):
        laterals = plants.groupby("row")["lateral"].rolling(_SMOOTHING_PLANT_COUNT, 1, center=True).mean()
        plants["lateral"] = laterals.to_numpy()
    steps = _measure_steps(plants)
    spacing = spacing or estimate_sown_spacing(steps["length"].to_numpy())
    if np.isnan(spacing):
        plants, spacing = plants[:0], np.nan
    rows = _infer_sown_rows(plants, plots, spacing)

    # With a virtual plant one spacing beyond each sown end, gaps at the ends are steps like any other.
    ends = [
        rows.assign(
            row=rows.index, along=rows[end] + sign * spacing, lateral=rows[f"{end}_lateral"], sign=sign
        )
        for end, sign in (("start", -1), ("end", 1))
    ]
    nodes = pd.concat([plants.assign(sign=0), *ends], join="inner").sort_values(["row", "along"])
    gaps = _measure_steps(nodes).query("length > @GAP_STEP * @spacing")
    inset = (gaps["end"] - gaps["start"]) / gaps["length"] * spacing / 2
    gaps = gaps.assign(start=gaps["start"] + inset, end=gaps["end"] - inset)
    gaps["missing_plant_count"] = np.rint(gaps.pop("length") / spacing).astype(np.int64) - 1
    nodes["along"] -= nodes["sign"] * spacing / 2
    vertices = pd.DataFrame({"row": nodes["row"].to_numpy(), "point": _to_points(nodes)})
    row_of_plant = plants["row"].reindex(range(len(positions)), fill_value=-1).to_numpy()
    return RowLayout(row_of_plant, rows[["plot", "plant_count"]], vertices, gaps, steps, spacing)


def estimate_sown_spacing(steps: np.ndarray) -> float:
    """Return the most frequent step, which stays the sown spacing however many plants are missing."""
    steps = steps[steps > 0]
    if not len(steps):
        return np.nan
    sample = steps[:: len(steps) // 5000 + 1]
    trials = np.quantile(sample, np.linspace(0.1, 0.7, 31))
    densities = np.exp(-0.5 * ((sample - trials[:, None]) / (0.2 * np.quantile(sample, 0.3))) ** 2).sum(
        axis=1
    )
    spacing = trials[densities.argmax()]
    for _ in range(3):
        spacing = steps[np.abs(steps / spacing - 1) < 0.5].mean()
    return float(spacing)


def _to_points(nodes: pd.DataFrame) -> np.ndarray:
    return (nodes["origin"] + nodes["heading"] * (nodes["along"] + 1j * nodes["lateral"])).to_numpy(complex)


def _measure_steps(nodes: pd.DataFrame) -> pd.DataFrame:
    points, rows = _to_points(nodes), nodes["row"].to_numpy(np.int64)
    steps = pd.DataFrame(
        {"row": rows[1:], "start": points[:-1], "end": points[1:], "length": abs(np.diff(points))}
    )
    return steps[rows[1:] == rows[:-1]]


def _infer_sown_rows(plants: pd.DataFrame, plots: pd.DataFrame, spacing: float) -> pd.DataFrame:
    """Return each row with its sown `start` and `end`, followed by the rows in which no plant emerged."""
    rows = plants.groupby("row").agg(
        plant_count=("plot", "size"),
        start=("along", "first"),
        end=("along", "last"),
        lateral=("lateral", "mean"),
        start_lateral=("lateral", "first"),
        end_lateral=("lateral", "last"),
    )
    rows = rows.join(plants.drop_duplicates("row").set_index("row")[["plot", "origin", "heading"]])
    plots = plots.dropna()
    log_sizes = np.log(plots[["length", "width"]].clip(lower=1))
    size_classes = ((log_sizes - log_sizes.median()) / _SIZE_CLASS_WIDTH).round()
    empty_rows = []
    for _, similar_plots in plots.groupby([size_classes["length"], size_classes["width"]]):
        similar_rows = rows[rows["plot"].isin(similar_plots.index)]
        if len(similar_rows):
            starts, ends, sown_extent = _extend_rows(similar_rows, similar_plots, spacing)
            rows.loc[similar_rows.index, "start"], rows.loc[similar_rows.index, "end"] = starts, ends
            empty_rows.append(_find_empty_rows(similar_rows, similar_plots).assign(**sown_extent))
    return pd.concat([rows, *filter(len, empty_rows)], ignore_index=True)


def _extend_rows(
    rows: pd.DataFrame, plots: pd.DataFrame, spacing: float
) -> tuple[pd.Series, pd.Series, dict[str, float]]:
    """Return the sown start and end of each of `rows`, which were sown alike, and of a typical one."""
    spans = rows["end"] - rows["start"]
    is_complete = spans >= spans.quantile(_SOWN_QUANTILE, "higher") - spacing / 2
    sown_span, typical_start = spans[is_complete].median(), rows["start"][is_complete].median()
    # Plots are drawn less exactly than they are sown, so the plot's other rows overrule the typical start.
    by_plot = rows.groupby("plot")
    plot_starts = np.maximum(typical_start, by_plot["end"].transform("max") - sown_span)
    plot_starts = np.minimum(plot_starts, by_plot["start"].transform("min"))
    missing_counts = ((sown_span - spans) / spacing).round().clip(lower=0)
    before = ((rows["start"] - plot_starts) / spacing).round().clip(0, missing_counts)
    half_lengths = rows["plot"].map(plots["length"]) / 2
    room_before, room_after = ((half_lengths + offset) // spacing for offset in (rows["start"], -rows["end"]))
    starts = rows["start"] - spacing * np.minimum(before, room_before.clip(lower=0))
    ends = rows["end"] + spacing * np.minimum(missing_counts - before, room_after.clip(lower=0))
    return starts, ends, {"start": typical_start, "end": typical_start + sown_span}


def _find_empty_rows(rows: pd.DataFrame, plots: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that `plots` lack, where most plots of their size have one."""
    row_counts = rows.groupby("plot").size()
    sown_count = row_counts.mode().max()
    complete = rows[rows["plot"].map(row_counts) == sown_count].sort_values(["plot", "lateral"])
    laterals = np.median(complete["lateral"].to_numpy().reshape(-1, sown_count), axis=0)
    lacking_counts = sown_count - row_counts.reindex(plots.index, fill_value=0)
    slots = (
        plots[lacking_counts > 0]
        .reset_index(names="plot")
        .merge(pd.Series(laterals, name="lateral"), "cross")
    )
    pairs = slots[["plot", "lateral"]].reset_index().merge(rows[["plot", "lateral"]], on="plot")
    distances = (pairs["lateral_x"] - pairs["lateral_y"]).abs().groupby(pairs["index"]).min()
    ranks = distances.reindex(slots.index, fill_value=0).groupby(slots["plot"]).rank("first", ascending=False)
    slots = slots[ranks <= slots["plot"].map(lacking_counts)]
    end_laterals = dict.fromkeys(["start_lateral", "end_lateral"], slots["lateral"])
    return slots.drop(columns=["length", "width"]).assign(plant_count=0, **end_laterals)
