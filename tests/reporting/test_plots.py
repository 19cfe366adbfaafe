import re
from base64 import b64decode

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine

from fieldpheno.analysis.genotypes import fit_genotypes
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.run_info import RunInfo
from fieldpheno.plots.schema import to_table
from tests.helpers.mosaics import NORTH, WEST, save_raster
from tests.reporting.pages import evaluate_in_browser, extract_text, render_report

GENOTYPES = ["<script>alert(1)</script>", "R&D 'b'", "C", "D", "E", "F"]
PLOT_IDS = ['<img src="x">', *(f"P{index}" for index in range(1, 18))]
OUTLIER_INDEX = 8
LOW_COLOR, HIGH_COLOR, UNKNOWN_COLOR = "rgb(253, 231, 37)", "rgb(65, 68, 135)", "rgb(184, 184, 184)"


@pytest.fixture(scope="module")
def campaign_path(tmp_path_factory):
    """Write two flights of 6 genotypes in 3 blocks. In the second, one plot is bare and painted red."""
    directory = tmp_path_factory.mktemp("campaign")
    blocks, entries = np.divmod(np.arange(18), 6)
    rgb = np.full((60, 120, 3), (60, 140, 50), np.uint8)
    rgb[20:40, 40:60] = 200, 30, 30
    mosaic = open_mosaic(
        save_raster(directory / "a.tif", rgb, transform=Affine(0.1, 0, WEST, 0, -0.1, NORTH))
    )
    boxes = shapely.box(
        WEST + 2 * entries, NORTH - 2 * blocks - 2, WEST + 2 * entries + 2, NORTH - 2 * blocks
    )
    plots = pd.DataFrame({"plot_id": PLOT_IDS, "Entry": GENOTYPES * 3, "Yield <t/ha>": 3.0 * blocks})
    geometry = pd.Series(shapely.to_wkb(shapely.multipolygons(boxes[:, None])), name="geometry")
    noise = (entries + blocks) % 3 - 1
    flights = {
        "early": plots.assign(canopy_cover_pct=10.0 + 2 * entries + noise, plant_count=16, quality_flag="ok"),
        "late": plots.assign(canopy_cover_pct=80.0 - 2 * entries + noise, quality_flag="ok"),
    }
    flights["late"].loc[OUTLIER_INDEX, ["canopy_cover_pct", "quality_flag"]] = 5, "no_rows;weedy"
    seasons = plots[["plot_id"]].assign(canopy_cover_auc=100.0 * entries + noise, height_auc=np.nan)
    fits = [fit_genotypes(plots.join(seasons.iloc[:, 1:]), None, "entry", None, ["canopy_cover_auc"])]
    for day, (name, table) in enumerate(flights.items()):
        table["own_mean"] = table["own_canopy_mean"] = (-1.0) ** day * blocks
        info = RunInfo(mosaic, settings={"genotype": "entry"}, warnings=["In both.", f"Only {name}."])
        layers = {"plants": [], "weeds": [], "plots": to_table(table.join(geometry))}
        write_geopackage(directory / f"{name}.gpkg", layers, mosaic.georeference.crs, info)
        fits.append(
            [
                fit.assign(flight=name)
                for fit in fit_genotypes(table, None, "entry", None, ["canopy_cover_pct"])
            ]
        )
        flights[name] = table.assign(flight=name, day=10 * day)
    plot_flights = pd.concat(flights.values(), ignore_index=True)
    flight_rows = {"flight": list(flights), "day": [0, 10], "file": ["early.gpkg", "late.gpkg"]}
    tables = {
        "flights": pd.DataFrame(flight_rows).assign(
            status="no_single_plants", date=pd.array([None] * 2, "str"), dap=np.nan, plant_count=np.nan
        ),
        "plots": plot_flights.tail(18).reset_index(drop=True).join(geometry),
        "plot_flights": plot_flights,
        "plot_seasons": seasons[::-1],
        "genotypes": pd.concat(fit[0] for fit in fits),
        "repeatability": pd.concat(fit[1] for fit in fits),
    }
    info = RunInfo(settings={"genotype": "entry"}, warnings=["Of the campaign.", "In both."])
    layers = {name: to_table(table) for name, table in tables.items()}
    return write_geopackage(directory / "campaign.gpkg", layers, mosaic.georeference.crs, info)


@pytest.fixture(scope="module")
def page(campaign_path):
    return render_report(campaign_path)


def test_buttons_select_map_legend_and_ranking_in_browser(page, tmp_path):
    function_body = """
        const select = query => [...document.querySelectorAll(query)];
        const readView = (...labels) => {
            labels.forEach(text => select("label").find(label => label.textContent == text).click());
            return {
                colors: select(".plot").map(plot => getComputedStyle(plot).fill),
                legend: document.getElementById("legends").innerText.split(/\\s+/).join(" ").trim(),
                ranking: select(".ranking td:nth-child(2)").filter(cell => cell.checkVisibility())
                    .map(cell => cell.innerText),
            };
        };
        return [
            [select(".plot title").map(title => title.textContent), select("script, img").length],
            readView(), readView("Day 0"), readView("Plant count"), readView("Day 10"),
            readView("Area under the cover curve (% × days)"), readView("Mean own"),
            readView("Yield <t/ha>"), readView("Quality flag"),
        ];
    """
    names, late, early, count, absent, season, index, user, flags = evaluate_in_browser(
        page, function_body, tmp_path
    )
    assert names == [
        [f"{plot}: {genotype}" for plot, genotype in zip(PLOT_IDS, GENOTYPES * 3, strict=True)],
        1,
    ]
    assert late["legend"] == "Canopy cover (%), Day 10 5 81"
    assert (late["colors"][OUTLIER_INDEX], late["colors"][12]) == (LOW_COLOR, HIGH_COLOR)
    assert late["ranking"] == [GENOTYPES[index] for index in (0, 1, 3, 4, 5, 2)]
    assert (early["colors"][0], early["colors"][5]) == (LOW_COLOR, HIGH_COLOR)
    assert early["ranking"] == season["ranking"] == GENOTYPES[::-1]
    assert count["legend"] == "Plant count, Day 0 16"
    assert absent == {
        "colors": [UNKNOWN_COLOR] * 18,
        "legend": "This trait was not measured in this flight. Select another flight.",
        "ranking": [],
    }
    assert (season["colors"][0], season["colors"][17]) == (LOW_COLOR, HIGH_COLOR)
    assert index["colors"][::17] == user["colors"][::-17] == [HIGH_COLOR, LOW_COLOR]
    assert flags["legend"] == "Quality flag, Day 10 ok no rows, weedy"
    assert np.flatnonzero(np.array(flags["colors"]) != flags["colors"][0]).tolist() == [OUTLIER_INDEX]


def test_ranking_and_repeatability_show_fitted_values(page):
    text = extract_text(page)
    # Each genotype has the errors -1, 0 and 1, and the variance of the means is 14.
    assert (
        "Repeatability 0.98. Rank Genotype Adjusted mean Standard error Plots "
        "Mean ± 1 standard error 1 F 20.00 0.58 3 2 E 18.00 " in text
    )
    assert re.search(
        r"Trait Day 0 Day 10 Season Canopy cover \(%\) 0.98 0.\d\d Area under the cover .*? 1.00 ", text
    )
    assert "Plots 18 Genotypes 6 " in text
    assert "height curve" not in text


def test_warnings_of_campaign_and_flights_are_listed_once(page):
    assert "Of the campaign. early, late: In both. early: Only early. late: Only late." in extract_text(page)


def test_flags_are_listed_by_flight_and_in_table(page):
    assert "Day 10 no rows 1 P8 Day 10 weedy 1 P8 " in extract_text(page)
    assert "P8 C no_rows;weedy 5 " in extract_text(page)


@pytest.mark.parametrize("name", ["campaign", "late"])
def test_outlier_is_shown_with_its_thumbnail(campaign_path, name):
    page = render_report(campaign_path.with_stem(name))
    section = page[page.index('id="outliers"') :].split("</section>")[0]
    assert re.search(
        r"One plot has .* Plot P8 C Canopy cover \(%\)(, Day 10)?: 5 Its genotype: 76$", extract_text(section)
    )
    image = cv2.imdecode(np.frombuffer(b64decode(re.search(r'base64,([^"]*)', section)[1]), np.uint8), 1)
    assert image[120, 120, ::-1].tolist() == pytest.approx([200, 30, 30], abs=6)


def test_size_limits_keep_every_trait_and_both_ends_of_ranking(campaign_path, monkeypatch):
    monkeypatch.setattr("fieldpheno.reporting.plots._MAX_MAPPED_VALUE_COUNT", 1)
    monkeypatch.setattr("fieldpheno.reporting.plots._MAX_TABLE_CELL_COUNT", 14)
    monkeypatch.setattr("fieldpheno.reporting.genotypes._MAX_TOTAL_ROW_COUNT", 1)
    monkeypatch.setattr("fieldpheno.reporting.genotypes._MIN_ROW_COUNT", 2)
    text = extract_text(render_report(campaign_path))
    assert "Plant count, Day 0" in text
    assert "Canopy cover (%), Day 0" not in text
    assert "omitted to keep the page small" in text
    assert re.search(r"standard error 1 F 500.00 0.58 3 6 <script>alert\(1\)</script> 0.00 ", text)
    assert re.search(r"Table of 2 of the plots.* \(% × days\) P8 C ", text)


def test_large_field_is_drawn_as_one_image_per_view(campaign_path, monkeypatch):
    monkeypatch.setattr("fieldpheno.reporting.heat_map._MAX_PATH_COUNT", 10)
    page = render_report(campaign_path)
    assert 'class="plot' not in page
    code = re.search(r'class="view (\w+)">\s*<b>Canopy cover \(%\), Day 0<', page)[1]
    png = b64decode(re.search(rf'<image class="view {code}"[^>]*base64,([^"]*)', page)[1])
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB)
    colors = [f"rgb{tuple(image[60, x].tolist())}" for x in (10, 60, -60)]
    assert colors == ["rgb(255, 255, 255)", LOW_COLOR, HIGH_COLOR]
