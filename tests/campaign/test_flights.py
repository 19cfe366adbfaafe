from datetime import date
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine

from fieldpheno.campaign.flights import find_flights
from fieldpheno.campaign.settings import CampaignSettings
from fieldpheno.common.config import read_config
from fieldpheno.errors import CampaignError, ConfigError
from tests.helpers.mosaics import MILLIMETER_TRANSFORM, save_raster, save_vrt


def save_rasters(directory, orthos, elevation_models=()):
    for names, band_count in ((orthos, 3), (elevation_models, 1)):
        for name in names:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            save_raster(directory / name, np.ones((4, 4, band_count), np.uint8))


def discover_flights(directory, **settings):
    return find_flights(CampaignSettings(folder=directory, **settings), directory)


def load_flights_from_yaml(directory, text):
    (directory / "c.yaml").write_text(text, encoding="utf-8")
    return find_flights(read_config(directory / "c.yaml", CampaignSettings), directory)


@pytest.mark.parametrize(
    ("ortho", "dsm"),
    [
        ("beet_{}_ortho.tif", "beet_{}_DSM.tif"),
        ("RGB/{}.tif", "DEM/{}.tif"),
        ("{}/odm_orthophoto/odm_orthophoto.tif", "{}/odm_dem/dsm.tif"),
        ("{}/3_dsm_ortho/2_mosaic/x_transparent_mosaic_group1.tif", "{}/3_dsm_ortho/1_dsm/x_dsm.tif"),
        ("Demo {}.TIF", "surface of {}.tiff"),
    ],
)
def test_date_and_dsm_are_discovered_for_each_flight(tmp_path, ortho, dsm):
    days = ["2025-05-06", "2025-05-20"]
    save_rasters(tmp_path, map(ortho.format, days), [*map(dsm.format, days), "field_dtm.tif", "ndvi.tif"])
    flights = discover_flights(tmp_path)
    assert [(str(flight.date), flight.day) for flight in flights] == [(days[0], 0), (days[1], 14)]
    assert [flight.settings.dsm for flight in flights] == [tmp_path / dsm.format(day) for day in days]
    assert {flight.settings.dtm for flight in flights} == {tmp_path / "field_dtm.tif"}
    assert all(day in flight.name for day, flight in zip(days, flights, strict=True))


def test_flight_with_ambiguous_or_missing_date_gets_error_message(tmp_path):
    save_rasters(tmp_path, ["03.05.2025.tif", "2025-05-26.tif", "tagged.tif", "undated.tif"])
    with rasterio.open(tmp_path / "tagged.tif", "r+") as dataset:
        dataset.update_tags(TIFFTAG_DATETIME="2025:05:20 09:00:00")
    tagged, unambiguous, ambiguous, undated = discover_flights(tmp_path)
    assert (tagged.day, unambiguous.day) == (0, 6)
    assert "2025-03-05, 2025-05-03" in ambiguous.error_message
    assert "no date" in undated.error_message


def test_unambiguous_name_gives_the_date_order_of_the_others(tmp_path):
    save_rasters(tmp_path, ["03.05.2025.tif", "26.05.2025.tif", "02.06.2025 10.15.tif"])
    assert [str(flight.date) for flight in discover_flights(tmp_path)] == [
        "2025-05-03",
        "2025-05-26",
        "2025-06-02",
    ]


@pytest.mark.parametrize(
    ("color_names", "band_names", "expected_ortho"),
    [
        (
            [
                "odm_orthophoto/odm_orthophoto.tif",
                "odm_orthophoto/odm_orthophoto.original.tif",
                "odm_report/a.tif",
            ],
            ["odm_dem/dsm.tif", "odm_dem/dsm.original.tif"],
            "odm_orthophoto/odm_orthophoto.tif",
        ),
        (
            [f"3_dsm_ortho/2_mosaic/x{infix}_mosaic_group1.tif" for infix in ("", "_transparent")],
            ["3_dsm_ortho/1_dsm/x_dsm.tif"]
            + [f"4_index/reflectance/x_reflectance_{band}.tif" for band in ("red", "green", "blue")],
            "3_dsm_ortho/2_mosaic/x_transparent_mosaic_group1.tif",
        ),
        ([], ["x_red.tif", "x_green.tif", "x_nir.tif", "x_dsm.tif"], ""),
        (
            ["map/result.tif", "map/index_map_color/NDVI_local.tif"],
            ["map/dsm.tif", *(f"map/result_{band}.tif" for band in ("Red", "Green", "NIR"))],
            "map",
        ),
    ],
    ids=["ODM", "Pix4D", "bands", "Terra"],
)
def test_project_directory_is_one_flight(tmp_path, color_names, band_names, expected_ortho):
    days = ["2025-05-06", "2025-05-20"]
    for day in days:
        save_rasters(tmp_path / day, color_names, band_names)
    flights = discover_flights(tmp_path)
    assert [(flight.ortho, str(flight.date), flight.error_message) for flight in flights] == [
        (tmp_path / day / expected_ortho, day, None) for day in days
    ]
    for day, flight in zip(days, flights, strict=True):
        assert flight.settings.dsm.is_relative_to(tmp_path / day)
        assert flight.settings.dsm.name.endswith("dsm.tif")


def save_tiles(directory, prefix):
    directory.mkdir(exist_ok=True)
    for index in range(3):
        transform = MILLIMETER_TRANSFORM @ Affine.translation(4 * index, 0)
        save_raster(directory / f"{prefix}_{index}.tif", np.ones((4, 4, 3), np.uint8), transform=transform)


def test_tiles_are_one_flight_that_their_directory_dates(tmp_path):
    directory = tmp_path / "2025-06-01"
    save_tiles(directory, "tile")
    for root in (tmp_path, directory):
        assert [(flight.name, flight.ortho, flight.date) for flight in discover_flights(root)] == [
            ("2025-06-01", directory, date(2025, 6, 1))
        ]
    (directory / "tile_1.tif").write_bytes(b"II*")
    assert [flight.ortho for flight in discover_flights(tmp_path)] == [directory]


def test_parts_of_several_flights_in_one_directory_are_rejected(tmp_path):
    save_tiles(tmp_path, "2025-06-01_tile")
    save_rasters(
        tmp_path, ["2025-06-20.tif"], [f"2025-06-08_{band}.tif" for band in ("red", "green", "blue")]
    )
    whole, *parts = discover_flights(tmp_path)
    assert (whole.name, whole.error_message) == ("2025-06-20", None)
    assert ["a directory of their own" in flight.error_message for flight in parts] == [True, True]


def test_source_of_a_vrt_is_no_flight(tmp_path):
    save_rasters(tmp_path, ["2025-06-01_part.tif", "2025-06-08.tif"])
    save_vrt(tmp_path / "2025-06-01.vrt", "2025-06-01_part.tif", 4, 4)
    assert [flight.ortho.name for flight in discover_flights(tmp_path)] == [
        "2025-06-01.vrt",
        "2025-06-08.tif",
    ]


def test_two_mosaics_of_one_day_are_two_flights_with_a_warning(tmp_path, caplog):
    save_rasters(tmp_path, ["2025-06-01/morning.tif", "2025-06-01/evening.tif"])
    assert [flight.day for flight in discover_flights(tmp_path)] == [0, 0]
    assert "share their day" in caplog.text


def test_dates_and_days_after_planting_mix_only_with_a_planting_date(tmp_path):
    save_rasters(tmp_path, ["2025-05-06.tif", "2025-05-20.tif", "dap_35.tif"])
    assert "planting_date" in discover_flights(tmp_path)[-1].error_message
    flights = discover_flights(tmp_path, planting_date="8 April 2025")
    assert [(flight.date.day, flight.day) for flight in flights] == [(6, 28), (13, 35), (20, 42)]


def test_single_dsm_for_several_flights_is_rejected(tmp_path):
    save_rasters(tmp_path, ["dap1.tif", "dap2.tif"], ["dsm.tif"])
    with pytest.raises(CampaignError, match="is a single DSM, but there are 2 flights"):
        discover_flights(tmp_path, dsm=tmp_path / "dsm.tif")


def test_dsm_directory_is_matched_by_name_and_missing_dsm_is_logged(tmp_path, caplog):
    save_rasters(tmp_path, ["a/1_RGB.tif", "a/2_RGB.tif"], ["b/1_dsm.tif"])
    text = "dsm: b\nflights:\n- {ortho: a/1_RGB.tif, dap: 9}\n- {ortho: a/2_RGB.tif, dap: 20}"
    assert [flight.settings.dsm for flight in load_flights_from_yaml(tmp_path, text)] == [
        tmp_path / "b/1_dsm.tif",
        None,
    ]
    assert "No DSM was found for 2_RGB" in caplog.text


def test_example_config_resolves_names_days_and_dsms(tmp_path):
    orthos = ["flights/2025-05-06_ortho.tif", "flights/second.tif", "flights/third.tif"]
    save_rasters(tmp_path, orthos, ["flights/2025-05-06_dsm.tif"])
    flights = load_flights_from_yaml(
        tmp_path, (Path(__file__).parents[2] / "configs/campaign.yaml").read_text()
    )
    assert [(flight.name, flight.day) for flight in flights] == [
        ("2025-05-06_ortho", 28),
        ("second", 35),
        ("after_hail", 42),
    ]
    assert [flight.settings.dsm and flight.settings.dsm.stem for flight in flights] == [
        "2025-05-06_dsm",
        "second_surface",
        None,
    ]


def test_yaml_accepts_bom_key_variants_and_local_formats(tmp_path):
    text = (
        "\ufeffPlot Buffer: 0,25\nFLIGHTS:\n"
        "- Ortho: campaign.tif\n  Date: 26.05.2025\n  Bands: red,green,blue\n"
    )
    (flight,) = load_flights_from_yaml(tmp_path, text)
    assert (flight.name, flight.date) == ("flight_campaign", date(2025, 5, 26))
    assert (flight.settings.plot_buffer, flight.settings.bands) == (0.25, ("red", "green", "blue"))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("fieldbok: a.csv", "Did you mean field_book"),
        ("flights:\n- ortho: a.tif\n  dat: 2025-05-06", "Did you mean date"),
        ("flights:\n- ortho: a.tif\n  date: 03/05/2025", "2025-03-05 or 2025-05-03"),
        ("flights:\n- date: 2025-05-06", "ortho is missing"),
    ],
)
def test_invalid_yaml_raises_descriptive_error(tmp_path, text, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_flights_from_yaml(tmp_path, text)
