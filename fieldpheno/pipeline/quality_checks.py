"""Quality warnings for a result that should be inspected before use, and each plot's quality flag."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fieldpheno.stand.classification import Classification

LOW_SCORE_THRESHOLD = 0.6
MAX_LOW_SCORE_FRACTION = 0.25
MAX_LEAF_COUNT = 25
MAX_AREA_RATIO = 10
MAX_IMPLAUSIBLE_FRACTION = 0.1
MAX_CUT_FRACTION = 0.5
MIN_GSD_MM = 0.2
MIN_PLANT_WIDTH_PX = 8
MIN_IMAGED_PCT = 95
MIN_ROW_RELIABILITY = 0.5
MAX_ROW_WEED_FRACTION = 0.3
MIN_SEPARATION = 0.85


def check_flight_quality(plants: pd.DataFrame, weed_area_cm2: float, gsd_mm: float | None) -> Iterator[str]:
    """Yield a warning for each failed check of the resolution, the weeds, or the layer `plants`."""
    if gsd_mm and gsd_mm < MIN_GSD_MM:
        yield f"A resolution of {gsd_mm:.2g} mm/px is unusually fine for a drone. Check the mosaic's scale."
    if plants.empty:
        yield "No plants were found. Check that the crop has emerged and that the mosaic's scale is correct."
        return
    if gsd_mm and (width_px := 10 * plants["diameter_cm"].median() / gsd_mm) < MIN_PLANT_WIDTH_PX:
        yield (
            f"The typical plant is only {width_px:.0f} px wide, so small plants are likely to be missed and "
            "close ones merged. Fly lower or later."
        )
    if (fraction := (plants["score"] < LOW_SCORE_THRESHOLD).mean()) > MAX_LOW_SCORE_FRACTION:
        yield (
            f"{fraction:.0%} of the plants have a score below {LOW_SCORE_THRESHOLD}. "
            "The crop, soil or lighting may differ from the model's training data."
        )
    uncut = plants[plants["is_cut"].ne(True)]
    area_ratios = uncut["area_cm2"] / uncut["area_cm2"].median()
    is_area_outlier = (area_ratios > MAX_AREA_RATIO) | (area_ratios < 1 / MAX_AREA_RATIO)
    is_implausible = is_area_outlier | (uncut["leaf_count"] > MAX_LEAF_COUNT)
    if (fraction := is_implausible.mean()) > MAX_IMPLAUSIBLE_FRACTION:
        yield (
            f"{fraction:.0%} of the plants are implausible: over {MAX_AREA_RATIO} times larger or smaller "
            f"than the median, or with more than {MAX_LEAF_COUNT} leaves. "
            "Plants may be merged or split, or weeds classified as crop."
        )
    if (fraction := 1 - len(uncut) / len(plants)) > MAX_CUT_FRACTION:
        yield (
            f"{fraction:.0%} of the plants are cut by the mosaic's edge or holes, "
            "so their sizes are underestimated."
        )
    if weed_area_cm2 > plants["area_cm2"].sum():
        yield "Weeds cover more ground than the crop. Check whether crop plants were classified as weeds."


def check_classification(classification: Classification) -> Iterator[str]:
    """Yield a warning for each kind of weak evidence in the crop/weed classification."""
    if classification.reliability < MIN_ROW_RELIABILITY:
        yield (
            "No rows were found, or too few plants, so the model alone told crop from weeds. "
            "Check the plants and weeds."
        )
        return
    is_on_row = classification.is_on_row
    if (
        fraction := (is_on_row & ~classification.is_crop).sum() / max(is_on_row.sum(), 1)
    ) > MAX_ROW_WEED_FRACTION:
        yield f"{fraction:.0%} of the plants on the rows were classified as weeds, so counts are uncertain."
    if classification.separation < MIN_SEPARATION:
        yield "Crop and weeds look alike, so weeds on the rows are likely to be counted as crop."


def check_plot_quality(plots: pd.DataFrame) -> Iterator[str]:
    """Yield a warning if any of `plots` has an `imaged_pct` below `MIN_IMAGED_PCT`."""
    if "imaged_pct" in plots and (count := (plots["imaged_pct"].fillna(0) < MIN_IMAGED_PCT).sum()):
        yield (
            f"Less than {MIN_IMAGED_PCT}% of the area was imaged in {count:,} of the {len(plots):,} plots. "
            "Their counts cover only the imaged part."
        )


def flag_plots(traits: pd.DataFrame, plants: pd.DataFrame | None, gsd_mm: float) -> pd.Series:
    """Return each plot's `quality_flag`: `ok`, or the names of its failed checks, separated by semicolons.

    `plants` has a `plot` index and a `score`. It is None in a run without a model.
    """
    is_imaged = traits["imaged_pct"] > 0
    checks = {"not_imaged": ~is_imaged, "partly_imaged": is_imaged & (traits["imaged_pct"] < MIN_IMAGED_PCT)}
    if plants is not None:
        low_score_fractions = (plants["score"] < LOW_SCORE_THRESHOLD).groupby(plants["plot"]).mean()
        rowless_fractions = plants["row_id"].isna().groupby(plants["plot"]).mean()
        checks |= {
            "closed_canopy": is_imaged & traits["plant_count"].isna(),
            "no_rows": rowless_fractions.reindex(traits.index) > 0.25,
            "weedy": traits["weed_cover_pct"] > np.maximum(traits["canopy_cover_pct"], 0.1),
            "small_plants": 10 * traits["plant_diameter_mean_cm"] / gsd_mm < MIN_PLANT_WIDTH_PX,
            "low_score": low_score_fractions.reindex(traits.index) > MAX_LOW_SCORE_FRACTION,
        }
    flags = pd.DataFrame(checks).dot(pd.Series({name: f"{name};" for name in checks}, dtype=object))
    return flags.astype("string").str.rstrip(";").replace("", "ok")
