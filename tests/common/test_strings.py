import pytest

from fieldpheno.common.strings import (
    find_name,
    format_truncated_list,
    make_unique_name,
    normalize_name,
    suggest_name,
)


@pytest.mark.parametrize("name", ["Plot ID", "plot_id", "PlotID", " plot-id ", "plot.id"])
def test_normalization_ignores_case_and_separators(name):
    assert normalize_name(name) == "plotid"


def test_normalization_keeps_digits_and_non_ascii_characters():
    assert normalize_name("Größe 2") == normalize_name("GRÖSSE_2") == "grösse2"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("plot_id", "plot_id"), ("PLOTID", "Plot ID"), ("genotype", "Genotype"), ("plot", None)],
)
def test_find_name_prefers_an_exact_match_to_a_normalized_match(name, expected):
    assert find_name(name, iter(["Plot ID", "plot_id", "Genotype"])) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("GENOTIPE", "Did you mean Genotype?"), ("yield", "Use one of: Plot ID, Genotype.")],
)
def test_suggestion_is_the_most_similar_name_or_else_all_names(name, expected):
    assert suggest_name(name, iter(["Plot ID", "Genotype"])) == expected


def test_suggestion_reports_that_there_are_no_known_names():
    assert suggest_name("plot", []) == "There is none to choose from."


@pytest.mark.parametrize(("name", "expected"), [("row", "row"), ("fid", "x_fid"), ("Area", "x_x_Area")])
def test_unique_name_is_prefixed_until_it_differs_regardless_of_case(name, expected):
    assert make_unique_name(name, iter(["FID", "area", "X_AREA"]), "x_") == expected


@pytest.mark.parametrize(
    ("value_count", "expected"), [(0, ""), (6, "0, 1, 2, 3, 4, 5"), (7, "0, 1, 2, 3, 4, 5 and 1 more")]
)
def test_list_is_truncated_after_six_values(value_count, expected):
    assert format_truncated_list(range(value_count)) == expected
