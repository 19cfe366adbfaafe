import random
from datetime import date, timedelta
from pathlib import Path

import pytest

from fieldpheno.common.dates import (
    detect_date_orders,
    find_flight_date,
    parse_dates,
    parse_days_after_planting,
)


@pytest.mark.parametrize(
    "text",
    [
        "2021-05-26",
        "field3_20210526_ortho",
        "20210526T101500",
        "20210526101500",
        "2021_5_26",
        "26.05.2021",
        "5/26/2021",
        "26052021",
        "26May2021",
        "May 26th, 2021",
        "2021:05:26 10:15:00",
        "26-05-2021_10-15",
        "26.05.2021 09.30",
        "26May2021_11_05",
        "10-11_2021-05-26",
        "26. 5. 2021",
        "2021_05-26",
    ],
)
def test_supported_formats_parse_to_one_date(text):
    assert parse_dates(text) == [date(2021, 5, 26)]


def test_ambiguous_date_is_resolved_only_by_a_matching_tag():
    assert find_flight_date(Path("/03.05.2021.tif"), {}) is None
    assert find_flight_date(Path("/03.05.2021.tif"), {"TIFFTAG_DATETIME": "2021:06:01 08:00:00"}) is None
    assert find_flight_date(Path("/03.05.2021.tif"), {"TIFFTAG_DATETIME": "2021:05:03 08:00:00"}) == date(
        2021, 5, 3
    )


@pytest.mark.parametrize(
    "text", ["210526", "1_30_RGB", "2021-13-40", "tile_500000_5600000", "Marchfeld 3 2021"]
)
def test_other_numbers_are_not_parsed_as_dates(text):
    assert parse_dates(text) == []
    assert parse_days_after_planting(text) is None


@pytest.mark.parametrize("text", ["EX_10_DAP_52_2021", "52DAP_3", "f3_das52", "Day 52", "52_dap_5band"])
def test_supported_formats_parse_to_days_after_planting(text):
    assert parse_days_after_planting(text) == 52


def test_any_spelling_parses_to_its_date_or_is_rejected():
    rng, accepted_count = random.Random(0), 0
    for _ in range(3000):
        value = date(2015, 1, 1) + timedelta(rng.randrange(6000))
        separator, width = rng.choice([("", 2), *((text, rng.choice([1, 2])) for text in "-_. ")])
        month = rng.choice([f"{value.month:0{width}}"] * 3 + [f"{value:%b}", f"{value:%B}".upper()])
        fields = {"y": str(value.year), "m": month, "d": f"{value.day:0{width}}"}
        text = separator.join(fields[code] for code in rng.choice(["ymd", "dmy", "mdy"]))
        clock = [f"{rng.randrange(limit):02}" for limit in (24, 60, 60)][: rng.choice([2, 3])]
        time = rng.choice("T_- ") + rng.choice(["", "-", "_", ".", ":"]).join(clock)
        prefix = rng.choice(
            ["", "", "field_", f"F{rng.randrange(20)}_", f"{rng.randrange(13)}_{rng.randrange(13)}_"]
        )
        name = prefix + text + rng.choice(["", time, time]) + rng.choice(["", "_ortho", "_30m"])
        dates = parse_dates(name)
        assert len(dates) != 1 or dates == [value], name
        accepted_count += dates == [value]
    assert accepted_count > 2000


def test_two_dates_in_one_name_are_ambiguous():
    assert parse_dates("sown_2021-04-08_flown_20210526") == [date(2021, 4, 8), date(2021, 5, 26)]


@pytest.mark.parametrize(
    ("other_names", "expected_months"),
    [
        (["26.05.2021"], [5]),
        (["05-26-2021"], [3]),
        (["26.05.2021", "05.27.2021"], [3, 5]),
        (["2021-05-26"], [3, 5]),
    ],
)
def test_other_names_resolve_the_order_of_day_and_month(other_names, expected_months):
    dates = parse_dates("03.05.2021", detect_date_orders(other_names))
    assert [value.month for value in dates] == expected_months


def test_nearest_dated_parent_directory_dates_a_mosaic():
    assert find_flight_date(Path("/2020-01-13/2021-05-26/odm_orthophoto/a.tif"), {}) == date(2021, 5, 26)
    assert find_flight_date(Path("/2021-05-26/2021-05-27.tif"), {}) == date(2021, 5, 27)
    assert find_flight_date(Path("/2021-05-26/a/b/c/d/e.tif"), {}) is None


@pytest.mark.parametrize(("tag", "has_warning"), [("TIFFTAG_DATETIME", True), ("ACQUISITION_DATE", False)])
def test_date_from_a_tag_that_may_be_the_export_date_is_logged(tag, has_warning, caplog):
    assert find_flight_date(Path("/a.tif"), {tag: "2021:05:26 08:00:00"}) == date(2021, 5, 26)
    assert ("may be the export date" in caplog.text) == has_warning
