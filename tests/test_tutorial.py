"""Run the tutorial's commands and script on a generated trial with known genotype effects."""

import io
import re
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rasterio.features import rasterize
from scipy import ndimage

from tests.helpers.campaigns import execute_sql
from tests.helpers.manual import TUTORIAL, find_code_blocks, parse_commands, run_command
from tests.helpers.plots import make_transform, read_plots
from tests.helpers.trials import Trial, render_cover, save_trial

VIGORS = {"Elan": 1.5, "Alba": 1.2, "Gala": 1, "Cleo": 0.85, "Fiona": 0.7, "Bravo": 0.55, "Dora": 0.4}
"""The width of each genotype's sown rows, relative to the flight's cover, in descending order."""
DAMAGED_VIGOR = 0.3
COVERS, DAYS = (0.35, 0.55, 0.65), (22, 36, 50)
COVER_TOLERANCE_PCT = 8
"""Half a pixel on both sides of each sown row, where a mixed pixel counts as either soil or canopy."""
TRIAL = Trial(sown_row_count=2, row_spacing=0.7, pixel_size=0.06, margin=1.5, angle=8)


def save_inputs():
    """Write the files that the tutorial lists, with one damaged and one mislabeled plot.

    Return the true genotype and the vigor of each plot, row by row and indexed by its ID.
    """
    field_map, book_head = find_code_blocks(TUTORIAL, "csv")
    Path("field_map.csv").write_text(field_map)
    plot_ids = np.loadtxt("field_map.csv", int, delimiter=",").ravel()
    rng, replicates = np.random.default_rng(0), plot_ids // 100
    genotypes = pd.Series(np.ravel([rng.permutation(list(VIGORS)) for _ in range(4)]), plot_ids)
    vigors = genotypes.map(VIGORS) * np.array([1.06, 0.98, 1.02, 0.94])[replicates - 1]
    vigors[(genotypes == "Elan") & (replicates == 2)] = DAMAGED_VIGOR
    columns = (plot_ids, genotypes.mask((genotypes == "Dora") & (replicates == 3), "Alba"), replicates)
    book = pd.DataFrame(dict(zip(book_head.split()[0].split(","), columns, strict=True)))
    book.sort_values("Plot").to_csv("field_book.csv", index=False)

    Path("flights").mkdir()
    names = re.findall(r"\S+\.tif", find_code_blocks(TUTORIAL, "text")[0])
    for name, trial in zip(names, build_flights(vigors), strict=True):
        save_trial(Path("flights", name), trial)
    return genotypes, vigors


def build_flights(vigors):
    return [replace(TRIAL, cover=cover, vigors=vigors.to_numpy().reshape(TRIAL.counts)) for cover in COVERS]


def measure_true_areas(vigors):
    """Return the area under the curve of the rendered vegetation's cover in each detected plot."""
    plots, images = read_plots("plots.gpkg"), list(map(render_cover, build_flights(vigors)))
    transform = make_transform(TRIAL.pixel_size)
    labels = rasterize(zip(plots.geometry, plots.index, strict=True), images[0].shape, transform=transform)
    covers = [100 * ndimage.mean(image, labels, plots.index) for image in images]
    return pd.Series(np.trapezoid(covers, DAYS, axis=0), plots.index)


def run_script(capsys):
    """Run the tutorial's script, and return the table that it prints."""
    (script,) = find_code_blocks(TUTORIAL, "python")
    exec(script, {})
    return pd.read_csv(io.StringIO(capsys.readouterr().out), sep=r"\s+", index_col="genotype")


def test_tutorial_ranks_genotypes_by_their_true_effects(tmp_path, capsys):
    grid, campaign, update = (
        words for block in find_code_blocks(TUTORIAL, "sh") for words in parse_commands(block)
    )
    with chdir(tmp_path):
        true_genotypes, vigors = save_inputs()
        book = pd.read_csv("field_book.csv", index_col="Plot")
        (damaged_id,) = vigors.index[vigors == DAMAGED_VIGOR]
        (mislabeled_id,) = book.index[book.Genotype != true_genotypes[book.index]]
        run_command(grid)
        assert Path("plots_preview.png").is_file()
        run_command(campaign)
        assert run_script(capsys).index.tolist() != list(VIGORS)
        outliers = Path("results/report.html").read_text("utf-8").split("Outlier plots")[-1]
        assert {f"Plot {damaged_id}", f"Plot {mislabeled_id}"} <= set(re.findall(r"Plot \d+", outliers))

        execute_sql(
            "results/campaign.gpkg",
            f"UPDATE plots SET Genotype = NULL WHERE plot_id = {damaged_id}",
            f"UPDATE plots SET Genotype = 'Dora' WHERE plot_id = {mislabeled_id}",
        )
        run_command(update)
        ranking = run_script(capsys)
        assert ranking.index.tolist() == list(VIGORS)
        assert ranking.plot_count.tolist() == [3, 4, 4, 4, 4, 4, 4]
        expected_areas = measure_true_areas(vigors).drop(damaged_id).groupby(true_genotypes).mean()
        tolerance = COVER_TOLERANCE_PCT * (DAYS[-1] - DAYS[0])
        assert ranking.adjusted_mean.to_dict() == pytest.approx(expected_areas.to_dict(), abs=tolerance)
        assert sorted(set(pd.read_csv("results/plots.csv").day)) == list(DAYS)

        run_command(campaign)
        pd.testing.assert_frame_equal(run_script(capsys), ranking)
