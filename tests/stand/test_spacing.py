import numpy as np
import pytest

from fieldpheno.stand.spacing import estimate_sown_spacing, find_row_layout
from tests.helpers.stands import simulate_stand

SPACING, NO_PLOTS = 200, np.zeros((0, 4, 2))


def lay_out_trial(is_present, row_spacing=500, angle=0.0, stagger=0.0, extra_plants=(), **options):
    """Return the layout of a trial in which `is_present` is indexed by plot, row and seed."""
    rng, (plot_count, row_count, seed_count) = np.random.default_rng(0), is_present.shape
    length, width = seed_count * SPACING + 500, row_count * row_spacing
    origins = np.arange(plot_count) % 3 * (length + 300) + 1j * (np.arange(plot_count) // 3) * (width + 200)
    plots, rows, seeds = np.nonzero(is_present)
    phases = stagger * rng.uniform(-0.5, 0.5, (plot_count, row_count))[plots, rows]
    points = origins[plots] + (seeds + phases) * SPACING + 350 + 1j * (rows + 0.5) * row_spacing
    points = np.append(points + rng.normal(0, 8, (len(points), 2)) @ [1, 1j], extra_plants)
    corners = origins[:, None] + [0, length, length + 1j * width, 1j * width]
    positions, corners = (
        np.stack([z.real, z.imag], -1) for z in (points * np.exp(1j * angle), corners * np.exp(1j * angle))
    )
    return find_row_layout(positions, np.append(plots, np.zeros(len(extra_plants), int)), corners, **options)


def count_missing(layout, plot_count):
    plots = layout.rows["plot"].to_numpy()[layout.gaps["row"]]
    return np.bincount(plots, layout.gaps["missing_plant_count"], plot_count).tolist()


@pytest.mark.parametrize("angle", [0, 1, np.pi / 2, 2.5])
@pytest.mark.parametrize("stagger", [0, 1])
@pytest.mark.parametrize(("row_count", "emergence"), [(1, 0.9), (3, 0.9), (3, 0.55)])
def test_missing_plants_are_counted_in_and_at_the_ends_of_rows(angle, stagger, row_count, emergence):
    is_present = np.random.default_rng(1).random((24, row_count, 15)) < emergence
    layout = lay_out_trial(is_present, angle=angle, stagger=stagger)
    assert layout.spacing == pytest.approx(SPACING, rel=0.02)
    assert count_missing(layout, 24) == (~is_present).sum(axis=(1, 2)).tolist()
    assert layout.rows.groupby("plot").size().tolist() == [row_count] * 24


def test_empty_rows_and_plots_are_gaps():
    is_present = np.ones((9, 3, 20), bool)
    is_present[0, 1] = is_present[4] = is_present[7, 0, 1:] = is_present[8, 2, 2:17] = False
    layout = lay_out_trial(is_present)
    assert count_missing(layout, 9) == [20, 0, 0, 0, 60, 0, 0, 19, 15]
    assert len(layout.rows) == 27
    assert np.abs(layout.gaps["end"] - layout.gaps["start"]).sum() == pytest.approx(114 * SPACING, rel=0.02)


def test_square_planting_is_read_along_the_long_side_of_the_plots():
    is_present = np.ones((6, 4, 9), bool)
    is_present[1, 0, 0] = is_present[2, 1, 3:6] = False
    layout = lay_out_trial(is_present, row_spacing=SPACING, angle=0.4)
    assert len(layout.rows) == 24
    assert count_missing(layout, 6) == [0, 1, 3, 0, 0, 0]


def test_plants_between_the_rows_get_no_row():
    layout = lay_out_trial(np.ones((3, 2, 12), bool), extra_plants=[600 + 500j, 2000 + 510j])
    assert layout.row_of_plant[-2:].tolist() == [-1, -1]
    assert layout.rows["plant_count"].tolist() == [12] * 6
    assert layout.gaps.empty


def test_explicit_spacing_overrides_the_estimate():
    is_present = np.zeros((3, 2, 11), bool)
    is_present[..., ::2] = True
    assert count_missing(lay_out_trial(is_present), 3) == [0, 0, 0]
    assert count_missing(lay_out_trial(is_present, spacing=SPACING), 3) == [10, 10, 10]


def test_curved_rows_without_plots_are_followed():
    candidates, _, slots = simulate_stand(0, weeds_per_plant=0, curve_radius=10_000, scatter=8)
    layout = find_row_layout(candidates.positions, np.full(len(slots), -1), NO_PLOTS)
    assert len({*zip(layout.row_of_plant, slots[:, 0], strict=True)}) == len(layout.rows) == 12
    inner_missing_count = sum(
        np.ptp(seeds := slots[slots[:, 0] == row, 1]) + 1 - len(seeds) for row in range(12)
    )
    assert layout.gaps["missing_plant_count"].sum() == pytest.approx(inner_missing_count, abs=2)


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("plot", [-1, 0])
def test_fewer_than_three_plants_have_no_gaps(count, plot):
    corners = np.array([[(-100, -100), (900, -100), (900, 100), (-100, 100)]], float)
    layout = find_row_layout(np.array([(0.0, 0), (200, 0)])[:count], np.full(count, plot), corners)
    assert layout.gaps.empty
    assert len(layout.row_of_plant) == count


def test_sown_spacing_survives_a_poor_stand():
    rng = np.random.default_rng(0)
    steps = SPACING * rng.geometric(0.35, 500) + rng.normal(0, 25, 500)
    assert estimate_sown_spacing(steps) == pytest.approx(SPACING, rel=0.03)
