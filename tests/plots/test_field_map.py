import pandas as pd
import pytest

from fieldpheno.errors import PlotsError
from fieldpheno.plots.field_map import read_field_map


def read_text(directory, text, rows=2, columns=3):
    (directory / "map.csv").write_text(text, encoding="utf-8")
    return read_field_map(directory / "map.csv", rows, columns).to_numpy(object, na_value=None).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n6,5,4\n",
        "\ufeff1;2;3;\n;;;\n6;5;4.0;\n",
        '"","V1","V2","V3"\n"1",1,2,3\n"2",6,5,4\n',
        "V1,V2,V3\n1,2,3\n6,5,4\n",
        ",0,1,2\n0,1,2,3\n1,6,5,4\n",
        "1,2,3\n1,2,3\n6,5,4\n",
        "Field map 2025,,,\n\nRange,Col 1,Col 2,Col 3\nRange 2,1,2,3\nRange 1,6,5,4\nRoad to the south\n",
        "2\t1\t2\t3\n1\t6\t5\t4\n\tA\tB\tC\n",
        "Range\\Row,22,23,24\n1,1,2,3\n2,6,5,4\n",
        ",,,,\n,1,2,,3\n,6,5,,4\n",
    ],
)
def test_titles_labels_and_spacers_are_skipped(tmp_path, text):
    assert read_text(tmp_path, text) == [1, 2, 3, 6, 5, 4]


def test_text_ids_are_preserved_and_fillers_have_no_id(tmp_path):
    assert read_text(tmp_path, "007,1.10,Border\n1.1,,Border\n") == ["007", "1.10", None, "1.1", None, None]


def test_workbook_is_read(tmp_path):
    pd.DataFrame([[101, 102], [202, 201]]).to_excel(tmp_path / "map.xlsx")
    assert read_field_map(tmp_path / "map.xlsx", 2, 2).tolist() == [101, 102, 202, 201]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n5,6\n", "has 3 rows and 2 columns"),
        ("1,2,3\n4,5,6\n7,8,9\n", "has 3 rows and 3 columns"),
        ("101,102,103\n201,202,203\n301,302,303\n", "has 3 rows and 3 columns"),
        ("4,5,6\n1,2,3\n,7,\n", "has 3 rows and 3 columns"),
        ("1,2,3\n3,4,5\n", "the ID 3 in several cells"),
    ],
)
def test_map_that_does_not_fit_the_grid_is_rejected(tmp_path, text, message):
    with pytest.raises(PlotsError, match=message):
        read_text(tmp_path, text)
