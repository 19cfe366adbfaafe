"""Exclusion of values that a partly imaged plot underestimates."""

import numpy as np
import pandas as pd

_MIN_IMAGED_PCT = 95
_TOTAL_SUFFIXES = ("_count", "_length_m", "_m3", "_standing", "_emerged", "_lost", "establishment_pct")


def read_comparable_values(plots: pd.DataFrame, trait: str) -> np.ndarray:
    """Return `trait` as floats, with NaN where it is absent, not finite, or a total over part of a plot."""
    if trait not in plots:
        return np.full(len(plots), np.nan)
    values = pd.to_numeric(plots[trait], errors="coerce").to_numpy(float, na_value=np.nan)
    is_valid = np.isfinite(values)
    if trait.endswith(_TOTAL_SUFFIXES):
        is_valid &= ~(read_comparable_values(plots, "imaged_pct") < _MIN_IMAGED_PCT)
    return np.where(is_valid, values, np.nan)
