import logging

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fieldpheno.analysis.field_effects import build_indicator_matrix, find_grid_cells
from fieldpheno.analysis.genotypes import check_design, fit_genotypes
from fieldpheno.analysis.mixed_model import MixedModel
from fieldpheno.errors import PlotsError


@pytest.fixture
def penicillin():
    """The randomized block experiment of Box, Hunter and Hunter, Statistics for Experimenters."""
    yields = [[89, 88, 97, 94], [84, 77, 92, 79], [81, 87, 87, 85], [87, 92, 89, 84], [79, 81, 80, 88]]
    return pd.DataFrame({"name": list("ABCD") * 5, "block": np.repeat(range(5), 4), "y": np.ravel(yields)})


def build_centers(row_count, column_count, angle_deg=0, pitch_m=(1.5, 6), shear=0):
    rows, columns = np.divmod(np.arange(row_count * column_count), column_count)
    points = (columns * pitch_m[0] + shear * rows * pitch_m[1] + 1j * rows * pitch_m[1]) * np.exp(
        1j * np.radians(angle_deg)
    )
    return rows, columns, np.column_stack([points.real + 500_000, points.imag + 5_000_000])


def simulate_trial(rng, entries, column_count=20, trend_scale=1):
    """Return the plots, centers and true means of `entries`, with genetic and residual variances of 1."""
    rows, columns, centers = build_centers(len(entries) // column_count, column_count, angle_deg=33)
    true_means = 50 + rng.normal(size=entries.max() + 1)
    field = 0.3 * columns + 2 * np.sin(rows / 2) + rng.normal(0, 0.7, column_count)[columns]
    values = true_means[entries] + trend_scale * (field - field.mean()) + rng.normal(size=len(entries))
    names = [f"G{entry:05d}" for entry in entries]
    return pd.DataFrame({"name": names, "block": rows // 5, "y": values}), centers, true_means


def correlate(first, second):
    return np.corrcoef(first, second)[0, 1]


def test_randomized_blocks_match_textbook(penicillin):
    genotypes, repeatability = fit_genotypes(penicillin, None, "Name", "BLOCK", ["y"])
    # The sums of squares are 70 for treatments on 3 degrees of freedom, and 226 for residuals on 12.
    assert genotypes["genotype"].tolist() == list("ABCD")
    assert genotypes["adjusted_mean"].tolist() == pytest.approx([84, 85, 89, 86])
    assert genotypes["standard_error"].tolist() == pytest.approx([np.sqrt(226 / 12 / 5)] * 4)
    assert genotypes["plot_count"].tolist() == [5] * 4
    assert repeatability.to_numpy().tolist() == [["y", pytest.approx(1 - (226 / 12) / (70 / 3))]]


def test_field_book_column_is_resolved_by_its_original_name(penicillin):
    plots = penicillin.rename(columns={"block": "book_ROW"}).assign(row=np.arange(20) % 3)
    for actual, expected in zip(
        fit_genotypes(plots, None, "name", "ROW", ["y"]),
        fit_genotypes(penicillin, None, "name", "block", ["y"]),
        strict=True,
    ):
        pd.testing.assert_frame_equal(actual, expected)


def test_missing_plots_match_least_squares_means(penicillin):
    penicillin["y"] = penicillin["y"].mask(penicillin.index.isin([2, 5, 6]))
    genotypes, _ = fit_genotypes(penicillin, None, "name", "block", ["y"])
    reference = smf.ols("y ~ 0 + name + C(block, Sum)", penicillin).fit()
    assert genotypes["adjusted_mean"].tolist() == pytest.approx(reference.params.iloc[:4].tolist())
    assert genotypes["standard_error"].tolist() == pytest.approx(reference.bse.iloc[:4].tolist())
    assert genotypes["plot_count"].tolist() == [5, 4, 3, 5]


def test_crossed_random_effects_match_statsmodels():
    rng = np.random.default_rng(0)
    rows, columns, _ = build_centers(8, 6)
    entries = rng.permutation(np.arange(48) % 12)
    values = rng.normal(size=12)[entries] + rng.normal(size=8)[rows] + rng.normal(size=6)[columns]
    table = pd.DataFrame(
        {"entry": entries, "row": rows, "column": columns, "y": values + rng.normal(size=48)}
    )
    effects = [build_indicator_matrix(rows), build_indicator_matrix(columns)]
    fit = MixedModel(entries, np.zeros(48, int), effects).fit_values(table["y"].to_numpy())
    formulas = {"row": "0 + C(row)", "column": "0 + C(column)"}
    reference = smf.mixedlm("y ~ 0 + C(entry)", table, groups=np.zeros(48), vc_formula=formulas).fit()
    assert fit.means == pytest.approx(reference.fe_params.to_numpy(), abs=1e-3)
    covariance = reference.cov_params().to_numpy()[:12, :12]
    contrast_variance = (covariance.trace() - covariance.sum() / 12) / 11
    assert fit.contrast_variance == pytest.approx(contrast_variance, rel=0.05)


@pytest.mark.parametrize("trend_scale", [0, 1, 30])
def test_replicated_trial_has_calibrated_errors_and_repeatability(trend_scale):
    rng = np.random.default_rng(1)
    results = []
    for _ in range(12):
        entries = np.r_[rng.permutation(100), rng.permutation(100)]
        plots, centers, true_means = simulate_trial(rng, entries, trend_scale=trend_scale)
        genotypes, repeatability = fit_genotypes(plots, centers, "name", "block", ["y"])
        errors = genotypes["adjusted_mean"] - true_means
        coverage = (errors.abs() < 1.96 * genotypes["standard_error"]).mean()
        accuracy = correlate(genotypes["adjusted_mean"], true_means)
        results.append((coverage, accuracy**2, repeatability["repeatability"][0]))
    coverage, squared_accuracy, repeatability = np.mean(results, axis=0)
    assert coverage == pytest.approx(0.95, abs=0.025)
    assert repeatability == pytest.approx(squared_accuracy, abs=0.06)
    # With known field effects it would be 2/3.
    assert squared_accuracy > 0.57


@pytest.mark.parametrize("check_count", [0, 5], ids=["unreplicated", "augmented"])
def test_unreplicated_entries_are_corrected_for_trend(check_count):
    rng = np.random.default_rng(2)
    entry_count = 100 - check_count
    blocks = [
        np.r_[:check_count, check_count + block * entry_count + np.arange(entry_count)] for block in range(6)
    ]
    entries = np.concatenate([rng.permutation(block) for block in blocks])
    plots, centers, true_means = simulate_trial(rng, entries, trend_scale=2)
    genotypes, repeatability = fit_genotypes(plots, centers, "name", "block", ["y"])
    assert correlate(plots.groupby("name")["y"].mean(), true_means) < 0.35
    assert correlate(genotypes["adjusted_mean"], true_means) > 0.6
    assert genotypes["standard_error"].notna().tolist() == [bool(check_count)] * len(genotypes)
    assert repeatability["repeatability"].notna().tolist() == [bool(check_count)]


def test_small_augmented_design_is_adjusted_by_its_checks():
    names = ["check 1", "check 2", "A", "check 1", "check 2", "B"]
    plots = pd.DataFrame({"name": names, "block": [1, 1, 1, 2, 2, 2], "y": [10, 20, 30, 13, 25, 30]})
    genotypes, _ = fit_genotypes(plots, None, "name", "block", ["y"])
    # The checks are 2 below their mean in the first block, and 2 above it in the second.
    assert genotypes["adjusted_mean"].tolist() == pytest.approx([32, 28, 11.5, 22.5])


def test_checks_preserve_difference_between_families_in_separate_blocks():
    blocks, positions = np.divmod(np.arange(120), 30)
    is_check = positions < 5
    values = np.where(is_check, 0, 20 * blocks) + np.random.default_rng(7).normal(size=120)
    plots = pd.DataFrame({"name": np.where(is_check, positions, 1000 + np.arange(120)), "block": blocks})
    genotypes, _ = fit_genotypes(plots.assign(y=values), None, "name", "block", ["y"])
    family_means = (
        genotypes["adjusted_mean"][genotypes["plot_count"] == 1].to_numpy().reshape(4, 25).mean(axis=1)
    )
    assert family_means == pytest.approx([0, 20, 40, 60], abs=1.5)


def test_genotypes_in_strips_keep_their_differences():
    rows, columns, centers = build_centers(8, 5)
    values = 10.0 * columns + np.random.default_rng(3).normal(0, 0.1, 40)
    plots = pd.DataFrame({"name": columns, "block": columns // 2, "y": values + rows})
    genotypes, _ = fit_genotypes(plots, centers, "name", "block", ["y"])
    assert genotypes["adjusted_mean"].tolist() == pytest.approx([3.5, 13.5, 23.5, 33.5, 43.5], abs=0.3)


def test_noise_free_trend_is_removed_despite_missing_centers():
    rows, columns, centers = build_centers(6, 10, angle_deg=70)
    entries = np.random.default_rng(4).permutation(np.arange(60) % 20)
    plots = pd.DataFrame({"name": [f"{entry:02d}" for entry in entries], "y": entries + 3.0 * rows - columns})
    centers[7], plots.loc[7, "y"] = np.nan, np.nan
    genotypes, repeatability = fit_genotypes(plots, centers, "name", None, ["y"])
    assert np.diff(genotypes["adjusted_mean"]) == pytest.approx(1, abs=1e-3)
    assert repeatability["repeatability"][0] == pytest.approx(1)


def test_constant_missing_and_partly_imaged_values(penicillin):
    plots = penicillin.assign(
        constant=0.1,
        empty=None,
        imaged_pct=[50] + [100] * 19,
        plant_count=pd.array([5, 10, 10, None] + [10, 10, 10, None] * 4, "Int64"),
    )
    traits = ["constant", "empty", "absent", "plant_count"]
    genotypes, repeatability = fit_genotypes(plots, build_centers(5, 4)[2], "name", "block", traits)
    np.testing.assert_array_equal(genotypes["adjusted_mean"], [0.1] * 4 + [10, 10, 10, np.nan])
    assert genotypes["plot_count"].tolist() == [5, 5, 5, 5, 4, 5, 5, 0]
    assert repeatability["trait"].tolist() == ["constant", "plant_count"]
    assert repeatability["repeatability"].isna().all()
    assert fit_genotypes(plots, None, "name", None, ["empty"])[0].dtypes.equals(genotypes.dtypes)


@pytest.mark.parametrize(
    ("names", "expected_counts"),
    [
        (["Line 7", "line7 ", "LINE\xa07", "Line 7", " ", None], {"Line 7": 4}),
        (
            ["1-23", "12-3", "1 23", "12 3", "123", "123"],
            {"1 23": 1, "1-23": 1, "12 3": 1, "12-3": 1, "123": 2},
        ),
        ([7.0, 7.0, 8.0, np.nan, 8.0, 8.0], {"7": 2, "8": 3}),
    ],
)
def test_names_are_merged_only_over_case_and_spaces(names, expected_counts):
    plots = pd.DataFrame({"name": names, "y": range(6)}, index=[9] * 6)
    genotypes, _ = fit_genotypes(plots, None, "name", None, ["y"])
    assert dict(zip(genotypes["genotype"], genotypes["plot_count"], strict=True)) == expected_counts


@pytest.mark.parametrize(
    ("genotype", "replicate", "expected_message"),
    [
        ("nme", None, "--genotype nme: .* Did you mean name"),
        ("name", "blocks", "--replicate blocks: .* Did you mean block"),
        (None, "block", "requires --genotype"),
        ("empty", None, "fewer than two different names"),
        ("name", "empty", "the column is empty"),
        ("name", "NAME", "also the genotype column"),
        ("name", "plot_id", "every plot has a different value"),
    ],
)
def test_invalid_design_is_rejected(penicillin, genotype, replicate, expected_message):
    with pytest.raises(PlotsError, match=expected_message):
        check_design(penicillin.assign(empty=None, plot_id=range(20)), genotype, replicate)


def test_questionable_design_logs_warnings(penicillin, caplog):
    with caplog.at_level(logging.WARNING, "fieldpheno"):
        check_design(penicillin, "name", "block")
        assert not caplog.messages
        plots = pd.DataFrame({"name": ["A", "a", "B", "B", None], "block": [1, 2, 3, 4, 4]})
        check_design(pd.concat([plots, plots]), "name", "block")
    for expected_text in ("2 sets that share no genotype", '"a" as "A"', "empty for 2 of the 10 plots"):
        assert expected_text in caplog.text


@pytest.mark.parametrize(
    ("shape", "angle_deg", "pitch_m", "shear"),
    [
        ((10, 20), 0, (1.5, 6), 0),
        ((10, 20), 45, (2, 2), 0),
        ((30, 8), 117, (0.75, 12), 0.02),
        ((12, 300), 271, (1.5, 5), 0),
    ],
)
def test_grid_is_recovered_with_jitter_and_missing_plots(shape, angle_deg, pitch_m, shear):
    rng = np.random.default_rng(5)
    rows, columns, centers = build_centers(*shape, angle_deg, pitch_m, shear)
    is_kept = rng.random(len(rows)) > 0.1
    cells = find_grid_cells((centers + rng.normal(0, 0.06, centers.shape))[is_kept])
    correlations = np.corrcoef(cells.T, [rows[is_kept], columns[is_kept]])[:2, 2:]
    assert abs(correlations).max(axis=0) == pytest.approx(1, abs=1e-9)


def test_scattered_or_collinear_plots_form_no_grid():
    assert find_grid_cells(np.random.default_rng(6).uniform(0, 50, (200, 2))) is None
    assert find_grid_cells(build_centers(1, 30, angle_deg=20)[2]) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(24))
def test_irregular_design_gives_means_that_follow_unit_changes(seed):
    rng = np.random.default_rng(seed)
    plot_count = rng.choice([1, 2, 5, 30, 80])
    plots = pd.DataFrame(
        {
            "name": rng.integers(0, rng.choice([1, 3, 20, 500]), plot_count),
            "block": rng.integers(0, rng.choice([1, 3, 40]), plot_count),
            "y": np.r_[1, rng.choice([0, 1, 2.5, np.nan], plot_count - 1)],
        }
    )
    centers = rng.integers(0, rng.choice([1, 2, 9], 2), (plot_count, 2)).astype(float)
    centers[rng.random(plot_count) < rng.choice([0, 0.3, 1])] = np.nan
    genotypes, _ = fit_genotypes(plots.assign(z=1e4 * plots["y"] + 1e6), centers, "name", "block", ["y", "z"])
    first, second = (table for _, table in genotypes.groupby("trait"))
    assert first["adjusted_mean"].notna().equals(first["plot_count"] > 0)
    np.testing.assert_allclose((second["adjusted_mean"] - 1e6) / 1e4, first["adjusted_mean"], atol=1e-3)
    np.testing.assert_allclose(second["standard_error"] / 1e4, first["standard_error"], atol=1e-3)
