"""Traits of each plot's curve over the season, interpolated linearly between flights."""

import numpy as np
import pandas as pd

from fieldpheno.analysis.coverage import read_comparable_values

_AUC_COLUMN_BY_TRAIT = {
    "canopy_cover_pct": "canopy_cover_auc",
    "ndvi_mean": "ndvi_auc",
    "height_cm": "height_auc",
}
SEASON_COLUMNS = (
    *_AUC_COLUMN_BY_TRAIT.values(),
    "days_to_half_emergence",
    "days_to_half_cover",
    "peak_growth_pct_per_day",
    "days_to_senescence",
)
_HALF_COVER_PCT = 50
_MIN_GROWTH_INTERVAL_DAYS = 3
"""Over a shorter interval, a change in lighting dominates the growth."""
_SENESCENCE_PEAK_FRACTION = 0.9
_MIN_CANOPY_PEAK = {"canopy_cover_pct": 5, "ndvi_mean": 0.3}
"""A plot that never reaches this value is bare, and has no senescence."""


def compute_season_traits(plot_flights: pd.DataFrame) -> pd.DataFrame:
    """Return `plot_id` and `SEASON_COLUMNS` for each plot of `plot_flights`, in order of first occurrence.

    `plot_flights` has one row per plot and flight. Times are on the scale of its column `day`.
    """
    plot_codes, plot_ids = pd.factorize(plot_flights["plot_id"], use_na_sentinel=False)
    days = read_comparable_values(plot_flights, "day")

    def build_curves(values: np.ndarray) -> pd.DataFrame:
        """Return a row per day and a column per plot. Flights of one day are averaged."""
        means = pd.Series(values).groupby([days, plot_codes]).mean().dropna()
        wide = means.unstack().reindex(columns=range(len(plot_ids)))
        return _interpolate_gaps(wide)

    curves = {
        trait: build_curves(read_comparable_values(plot_flights, trait)) for trait in _AUC_COLUMN_BY_TRAIT
    }
    cover = curves["canopy_cover_pct"]
    # A flight that is not linked, such as one before emergence, has only `plant_count`.
    emerged, counted = (
        read_comparable_values(plot_flights, name) for name in ("plants_emerged", "plant_count")
    )
    counts = build_curves(np.where(np.isnan(emerged), counted, emerged))
    greenness_trait = "ndvi_mean" if len(curves["ndvi_mean"]) >= len(cover) else "canopy_cover_pct"
    columns = (
        *map(_compute_auc, curves.values()),
        _find_first_crossing(counts, counts.max().to_numpy() / 2),
        _find_first_crossing(cover, np.full(len(plot_ids), _HALF_COVER_PCT)),
        _compute_peak_growth(cover),
        _find_senescence_onset(curves[greenness_trait], _MIN_CANOPY_PEAK[greenness_trait]),
    )
    return pd.DataFrame({"plot_id": plot_ids} | dict(zip(SEASON_COLUMNS, columns, strict=True)))


def _interpolate_gaps(curves: pd.DataFrame) -> pd.DataFrame:
    """Fill each NaN that lies between two values of its column."""
    # Equivalent to `curves.interpolate("index", limit_area="inside")`, which loops over the columns.
    days = pd.DataFrame(np.where(curves.notna(), curves.index.to_numpy(float)[:, None], np.nan), curves.index)
    fractions = days.ffill().rsub(curves.index, axis=0) / (days.bfill() - days.ffill())
    return curves.where(curves.notna(), curves.ffill() + fractions * (curves.bfill() - curves.ffill()))


def _compute_auc(curves: pd.DataFrame) -> np.ndarray:
    """Integrate every plot over the same days: those on which at least half of the plots have a value."""
    plot_counts = curves.count(axis=1)
    curves = curves[plot_counts >= plot_counts.max() / 2]
    if len(curves) < 2:
        return np.full(curves.shape[1], np.nan)
    return np.trapezoid(curves.to_numpy(), curves.index.to_numpy(), axis=0)


def _find_first_crossing(curves: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
    """Return the day on which each curve first reaches its level, or NaN unless a flight precedes it."""
    if len(curves) < 2:
        return np.full(curves.shape[1], np.nan)
    days, values, plot_indices = curves.index.to_numpy(), curves.to_numpy(), np.arange(curves.shape[1])
    after = (values >= levels).argmax(axis=0)
    low = np.where(after > 0, values[after - 1, plot_indices], np.nan)
    fractions = (levels - low) / (values[after, plot_indices] - low)
    return days[after - 1] + fractions * (days[after] - days[after - 1])


def _compute_peak_growth(cover: pd.DataFrame) -> np.ndarray:
    """Return the largest increase of `cover` per day, or NaN if it may lie outside the flights."""
    days, values = cover.index.to_numpy(), cover.to_numpy()
    ends = np.searchsorted(days, days + _MIN_GROWTH_INTERVAL_DAYS)
    starts = np.flatnonzero(ends < len(days))
    if len(starts) < 2:
        return np.full(cover.shape[1], np.nan)
    rates = (values[ends[starts]] - values[starts]) / (days[ends[starts]] - days[starts])[:, None]
    rates_frame = pd.DataFrame(rates)
    peaks = rates_frame.max()
    # A sigmoid is steepest at half its maximum, so a first flight below that precedes the peak.
    has_earlier_flight = (rates_frame.bfill().iloc[0] < peaks) | (cover.bfill().iloc[0] < cover.max() / 2)
    has_later_flight = rates_frame.ffill().iloc[-1] < peaks
    return peaks.where(has_earlier_flight & has_later_flight & (peaks > 0)).to_numpy()


def _find_senescence_onset(curves: pd.DataFrame, min_peak: float) -> np.ndarray:
    """Return the day from which each curve stays below a fraction of its peak, unless it starts there."""
    if len(curves) < 3:
        return np.full(curves.shape[1], np.nan)
    peaks = curves.max()
    levels = _SENESCENCE_PEAK_FRACTION * peaks.where(
        (peaks >= min_peak) & (curves.bfill().iloc[0] <= curves.iloc[1:].max())
    )
    return _find_first_crossing(curves[::-1], levels.to_numpy())
