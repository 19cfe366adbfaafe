import numpy as np
import pandas as pd
import pytest

from fieldpheno.analysis.season import SEASON_COLUMNS, compute_season_traits

NAN = np.nan
DAYS = [10, 20, 30, 50, 70]


def compute_traits(days=DAYS, **curves_by_trait):
    """Return the season traits of plots whose values are given as one list per plot."""
    plot_count = len(next(iter(curves_by_trait.values())))
    columns = {trait: np.ravel(curves) for trait, curves in curves_by_trait.items()}
    table = pd.DataFrame(
        {"plot_id": np.repeat(range(plot_count), len(days)), "day": days * plot_count} | columns
    )
    return compute_season_traits(table.sort_values("day", kind="stable").convert_dtypes())


def assert_column_equal(traits, column, expected_values):
    assert traits[column].tolist() == pytest.approx(expected_values, nan_ok=True)


def test_complete_season_matches_manual_calculation():
    traits = compute_traits(
        canopy_cover_pct=[[0, 20, 80, 90, 60]],
        ndvi_mean=[[0.1, 0.3, 0.7, 0.8, 0.4]],
        height_cm=[[NAN, 10, 30, 50, 50]],
        plant_count=[[4, 30, 38, NAN, NAN]],
        plants_emerged=[[NAN, 36, 40, NAN, NAN]],
    )
    assert list(traits) == ["plot_id", *SEASON_COLUMNS]
    assert traits.iloc[0, 1:].tolist() == pytest.approx([3800, 34, 2000, 15, 25, 6, 54])


def test_auc_covers_same_days_in_every_plot():
    curves = [[0, 10, 20, 40, NAN], [0, NAN, NAN, 40, NAN], [NAN, 10, 20, 40, NAN], [0, 10, 20, 40, 60]]
    assert_column_equal(compute_traits(height_cm=curves), "height_auc", [800, 800, NAN, 800])


def test_events_outside_flights_are_null():
    curves = [
        [60, 80, 90, 95, 95],  # Closed before the first flight.
        [0, 1, 3, 10, 45],  # Still accelerating.
        [90, 85, 70, 40, 10],  # Already senescing.
        [0, 0, 0, 0, 0],
        [NAN, NAN, 70, 90, NAN],
        [NAN] * 5,
    ]
    traits = compute_traits(canopy_cover_pct=curves, plant_count=[[30, 40, 40, 40, 40]] * 3 + curves[3:])
    assert traits[list(SEASON_COLUMNS[1:])].isna().all(axis=None)


def test_temporary_drop_and_consecutive_days_are_ignored():
    traits = compute_traits([0, 10, 11, 20, 30, 40, 50], canopy_cover_pct=[[0, 20, 40, 80, 50, 80, 40]])
    assert_column_equal(traits, "peak_growth_pct_per_day", [6])
    assert_column_equal(traits, "days_to_senescence", [42])


def test_flights_of_one_day_are_averaged():
    assert_column_equal(
        compute_traits([0, 10, 10], canopy_cover_pct=[[0, 40, 80]]), "canopy_cover_auc", [300]
    )


@pytest.mark.parametrize("columns", [{}, {"day": None}, {"day": 5, "canopy_cover_pct": 70.0}])
def test_plots_keep_their_order_without_usable_flights(columns):
    traits = compute_season_traits(pd.DataFrame({"plot_id": ["b", "a"]} | columns))
    assert traits["plot_id"].tolist() == ["b", "a"]
    assert traits[list(SEASON_COLUMNS)].isna().all(axis=None)


def test_auc_matches_bison_fly_workshop(real_data):
    directory = real_data / "orthos/wheat_series"
    # The workshop integrates these flights, and a cover of 0 at planting.
    flights = pd.read_csv(directory / "DataTotal.csv").query("DAP in (19, 34, 46, 55, 73, 80)")
    flights = pd.concat([flights.drop_duplicates("PLOT").assign(DAP=0, Canopy=0), flights])
    table = flights.rename(columns={"PLOT": "plot_id", "DAP": "day"}).assign(
        canopy_cover_pct=100 * flights["Canopy"]
    )
    actual = compute_season_traits(table).set_index("plot_id")["canopy_cover_auc"]
    expected = pd.read_csv(directory / "DataAUC.csv").query("TRAIT == 'Canopy'").set_index("PLOT")["AUC"]
    assert (actual / 100).to_dict() == pytest.approx(expected.to_dict())
