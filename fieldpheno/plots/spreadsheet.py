"""Reading of a CSV file or an .xlsx workbook as worksheets of text."""

from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from fieldpheno.errors import PlotsError
from fieldpheno.plots.csv_reader import read_csv_rows
from fieldpheno.plots.workbook_reader import read_workbook_rows

MAX_BYTES = 100 << 20
_ZIP_SIGNATURE = b"PK\x03\x04"
_INVISIBLE_CHARACTERS = str.maketrans("\N{NO-BREAK SPACE}", " ", "\0\N{ZERO WIDTH SPACE}\ufeff")


@dataclass(frozen=True)
class Worksheet:
    """A CSV file, or one worksheet of a workbook."""

    label: str
    """Identifies the worksheet in messages."""
    rows: list[list[str]]
    """Stripped cells, including empty rows."""
    separator: str = ","
    """A workbook has a comma, because its numbers have decimal points."""


def read_worksheets(path: Path) -> list[Worksheet]:
    """Return the non-empty worksheets of `path`, of which there is at least one."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PlotsError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise PlotsError(f"{path} exceeds {MAX_BYTES >> 20} MB, the size limit of a table. Check the path.")
    if content.startswith(_ZIP_SIGNATURE):
        worksheets = [
            Worksheet(f"{path}, sheet {name}", _clean_rows(rows))
            for name, rows in read_workbook_rows(content, path).items()
        ]
    else:
        rows, separator = read_csv_rows(content, path)
        worksheets = [Worksheet(str(path), _clean_rows(rows), separator)]
    if not (worksheets := [worksheet for worksheet in worksheets if any(map(any, worksheet.rows))]):
        raise PlotsError(f"{path} is empty, and contains no table. Check the path.")
    return worksheets


def _clean_rows(rows: list[list[str]]) -> list[list[str]]:
    """Remove the invisible differences between cells, which would make one genotype two."""
    return [[normalize("NFC", cell).translate(_INVISIBLE_CHARACTERS).strip() for cell in row] for row in rows]
