from datetime import datetime

import geopandas as gpd
import openpyxl
import pandas as pd
import pytest
import shapely

from fieldpheno.errors import PlotsError
from fieldpheno.plots.field_book import join_field_book
from fieldpheno.plots.layout import read_plot_layer

PLOTS = pd.DataFrame({"Plot": [2, 1, 3]})
EXPECTED_COLUMNS = {"Plot": [2, 1, 3], "Variety": ["Müller", "007", None], "Yield": [7.25, 12.5, None]}


def join_csv(directory, text, plots=PLOTS, id_column="Plot"):
    (directory / "book.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    plot_ids = plots[id_column] if id_column else pd.Series(range(1, len(plots) + 1))
    joined = join_field_book(plots, plot_ids, directory / "book.csv", is_id_explicit=bool(id_column))
    return joined.to_dict("list")


@pytest.mark.parametrize(
    "text",
    [
        "Plot,Variety,Yield\n1,007,12.5\n2,Müller,7.25\n",
        "\ufeffPLOT;Variety;Yield\r\n1;007;12,5\r\n2;Müller;7,25\r\n3;;NA\r\n",
        "Trial 2025, north field;;\nPlot;;\n;;\nplot;Variety;Yield\n1;007;12,5\n;;\n2;Müller;7,25\n",
        "sep=;\nPlot ;Variety; Yield;\n001; 007;12.5;\n2.0;Müller ;7.25;\n9;x;1;\n",
        'Yield trial\nVariety\tPlot No.\tYield\n007\t1\t"12,5"\nMüller\t2\t"7,25"\n',
    ],
)
def test_join_accepts_spreadsheet_csv_dialects(tmp_path, text):
    assert join_csv(tmp_path, text) == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1252", "Bamberger Hörnchen"),
        ("cp1252", "Añejo"),
        ("cp1252", "Höhe"),
        ("utf-16", "Désirée"),
        ("utf-8", "±×§°"),
        ("cp1251", "Московская"),
        ("gbk", "郑单958"),
    ],
)
def test_encoding_is_detected(tmp_path, encoding, name):
    text = f"Plot\tName\r\n1\t{name}\r\n2\tB\r\n3\t{name}\r\n"
    assert join_csv(tmp_path, text.encode(encoding))["Name"] == ["B", name, name]


def test_invisible_differences_between_cells_are_removed(tmp_path):
    text = "Plot,Name\n1,Blé dur\n2,Ble\u0301 dur\n3,Blé\xa0dur\0\n"
    assert join_csv(tmp_path, text)["Name"] == ["Blé dur"] * 3


def test_workbook_is_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the trial"])
    worksheet = workbook.create_sheet("Plots")
    worksheet.append(["Yield trial"])
    worksheet.append(["Plot", "Code", "Rep", "Yield", "Sown"])
    worksheet.append([1, 7, "I", 1.125, datetime(2025, 4, 3)])
    worksheet.append([2, "19E104", None, 980, datetime(2025, 4, 4)])
    worksheet.append([3, 8, "II", "#DIV/0!"])
    worksheet["B3"].number_format = worksheet["XFD1048576"].number_format = "000"
    worksheet.merge_cells("C3:C4")
    workbook.save(tmp_path / "book.xlsx")
    assert join_field_book(PLOTS, PLOTS.Plot, tmp_path / "book.xlsx").to_dict("list") == {
        "Plot": [2, 1, 3],
        "Code": ["19E104", "007", "8"],
        "Rep": ["I", "I", "II"],
        "Yield": [980, 1.125, None],
        "Sown": ["2025-04-04", "2025-04-03", None],
    }
    worksheet = workbook.create_sheet("Last year")
    for row in (["Plot", "Code"], [1, "a"], [2, "b"]):
        worksheet.append(row)
    workbook.save(tmp_path / "book.xlsx")
    with pytest.raises(PlotsError, match=r"sheet Plots; .*sheet Last year"):
        join_field_book(PLOTS, PLOTS.Plot, tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("columns", "text", "expected"),
    [
        ({"Parcel": [103, 101, 102]}, "ID,Parzelle,G\n1,101,A\n2,102,B\n3,103,C\n", "CAB"),
        ({"id": [1, 2, 3], "name": [103, 101, 102]}, "ID,Plot,G\n1,101,A\n2,102,B\n3,103,C\n", "CAB"),
        ({"PlotID": [1, 2, 3], "Plot": [3, 1, 2]}, "Plot,G\n1,A\n2,B\n3,C\n", "CAB"),
        ({"code": ["z", "x", "y"]}, "Barcode,G\nx,A\ny,B\nz,C\n", "CAB"),
        ({"rep": [1, 1, 1]}, "Plot,G\n1,A\n2,B\n3,C\n", None),
        ({"entry": [2, 3, 1]}, "Plot,G\n1,A\n2,B\n3,C\n", None),
        ({"Plot": [3, 1, 2]}, "ID,Feld,G\n1,2,B\n2,3,C\n3,1,A\n", None),
    ],
)
def test_running_numbers_are_not_joined_with_an_unrelated_column(tmp_path, columns, text, expected):
    plots = gpd.GeoDataFrame(columns, geometry=shapely.points([[0, 0]] * 3))
    (tmp_path / "book.csv").write_text(text)
    if expected:
        assert "".join(read_plot_layer(plots, None, tmp_path / "book.csv").columns.G) == expected
    else:
        with pytest.raises(PlotsError, match="--plot-id"):
            read_plot_layer(plots, None, tmp_path / "book.csv")


def test_join_by_row_number_can_be_requested():
    plots = gpd.GeoDataFrame(geometry=shapely.points([[0, 0]] * 2))
    layer = read_plot_layer(plots, "row_number", pd.DataFrame({"plot": [2, 1], "G": ["B", "A"]}))
    assert layer.columns.to_dict("list") == {"plot_id": [1, 2], "G": ["A", "B"]}


@pytest.mark.parametrize(
    "cells", ["19E104 19E105 19E400", "1E5 2E5 3E5", "1.1 1.10 1.2", "1.9 1.10 1.11", "1.2.3 1.2 1"]
)
def test_codes_that_resemble_numbers_are_preserved(tmp_path, cells):
    first, second, third = cells.split()
    assert join_csv(tmp_path, f"Plot,x\n2,{first}\n1,{second}\n3,{third}\n")["x"] == cells.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Plot,x\n2,1.5E-05\n1,1e+05\n3,\N{MINUS SIGN}2\n", [1.5e-5, 1e5, -2]),
        ("Plot,x\n2,1.10\n1,1.25\n3,2.00\n", [1.1, 1.25, 2]),
        ("Plot;x\n2;1.250\n1;980\n3;75,5\n", [1250, 980, 75.5]),
        ("Plot;x\n2;1,250\n1;2,125\n3;3\n", [1.25, 2.125, 3]),
        ("Plot\ty\tx\n2\t1,5\t1.250\n1\t2\t980\n3\t3\t2.300\n", [1250, 980, 2300]),
        ("Plot\tx\n2\t1 250\n1\t1.234.567\n3\t2\n", [1250, 1234567, 2]),
    ],
)
def test_decimal_mark_is_inferred_from_the_entire_table(tmp_path, text, expected):
    assert join_csv(tmp_path, text)["x"] == expected


def test_quoted_cell_may_contain_line_breaks(tmp_path):
    assert join_csv(tmp_path, 'Plot,x\n2,"tall,\nlate"\n1,5"\n3,a\n')["x"] == ["tall,\nlate", '5"', "a"]


def test_join_warns_about_missing_and_unmatched_rows(tmp_path, caplog):
    join_csv(tmp_path, "Plot,x\n1,a\n2,b\n9,c\n")
    assert "no row for plot 3" in caplog.text
    assert "no plot for Plot 9" in caplog.text


def test_join_keeps_a_duplicate_column_only_if_its_values_differ(tmp_path, caplog):
    plots = pd.DataFrame({"Plot": [1, 2], "Rep": [1, 1], "Name": ["a", "b"]})
    assert list(join_csv(tmp_path, "Plot,rep,NAME\n1,1,a\n2,1,y\n", plots)) == [
        "Plot",
        "Rep",
        "Name",
        "book_NAME",
    ]
    assert "NAME differs from the plot file for plot 2." in caplog.text


@pytest.mark.parametrize(
    ("rows", "has_warning"),
    [([2, 2, 2, 1, 1, 1], False), ([22, 23, 24, 22, 23, 24], False), ([2, 2, 1, 2, 1, 1], True)],
    ids=["reversed", "transposed", "contradictory"],
)
def test_renumbered_grid_axis_is_not_a_contradiction(tmp_path, caplog, rows, has_warning):
    plots = pd.DataFrame({"Plot": range(1, 7), "row": [1, 1, 1, 2, 2, 2], "column": [1, 2, 3, 1, 2, 3]})
    text = plots[["Plot"]].assign(Row=rows).to_csv(index=False)
    assert join_csv(tmp_path, text, plots)["book_Row"] == rows
    assert ("differs from the plot file" in caplog.text) == has_warning


@pytest.mark.parametrize("cell", ["1.234,5", "1,234.5", "1\N{NO-BREAK SPACE}234,5"])
def test_thousands_separators_before_a_decimal_mark_are_removed(tmp_path, cell):
    assert join_csv(tmp_path, f"Plot;kg\n1;{cell}\n2;980\n3;#DIV/0!\n")["kg"] == [980, 1234.5, None]


@pytest.mark.parametrize(
    ("text", "cell"),
    [("Plot;y;kg\n1;1.5;1,250\n2;2;980\n", "1,250"), ("Plot\tkg\n1\t1.250\n2\t980\n", "1.250")],
)
def test_column_with_an_ambiguous_number_is_read_as_text(tmp_path, caplog, text, cell):
    assert join_csv(tmp_path, text)["kg"] == ["980", cell, None]
    assert f"{cell} has either a decimal or a thousands separator" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Plot,x\n1,a\n1,b\n", "several rows for Plot 1"),
        ("Entry,x\n1,a\n2,b\n", "none of its columns"),
        ("Plot,x\n1,12,5\n2,7,25\n", "more cells than the header"),
        ('Plot,x,y\n1,a,1\n2,"tall,2\n3,b,3\n', "line 3: an opening quote"),
        ('Plot,x,y\n1,a,1\n2,b,2\n3,"tall,3', "line 4: an opening quote"),
        ('Plot,x,y\n1,a,1\n2,",2\n3,",3\n', "line 3: an opening quote"),
        pytest.param(f"Plot,x\n1,{'a' * 200_000}\n", "line 2: a cell exceeds", id="long cell"),
        (b"\xd0\xcf\x11\xe0" + bytes(20), "neither text nor"),
        (b"PK\x03\x04truncated", "is damaged"),
        ("", "no table"),
    ],
)
def test_invalid_field_book_is_rejected(tmp_path, text, message):
    with pytest.raises(PlotsError, match=message):
        join_csv(tmp_path, text)
