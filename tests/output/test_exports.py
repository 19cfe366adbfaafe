import pyarrow as pa
import pytest

from fieldpheno.errors import OutputError
from fieldpheno.output.exports import check_export_path, export_layer
from fieldpheno.output.geopackage import has_user_edits, write_geopackage
from fieldpheno.output.run_info import RunInfo


def test_only_an_unedited_export_is_replaced_without_a_backup(tmp_path):
    table = pa.table({"genotype": ["=a"], "adjusted_mean": [1.5], "standard_error": [0.5]})
    path, csv_path = tmp_path / "a.gpkg", tmp_path / "a_genotypes.csv"
    export_layer(write_geopackage(path, {"genotypes": table}, None, RunInfo()), "genotypes", csv_path)
    content = csv_path.read_bytes()
    assert content == b"genotype,adjusted_mean,standard_error\r\n'=a,1.5,0.5\r\n"
    assert not has_user_edits(path)
    assert check_export_path(path, "genotypes", csv_path, overwrite=True, inputs=[])

    csv_path.write_bytes(content + b"b,2,1\r\n")
    assert not check_export_path(path, "genotypes", csv_path, overwrite=True, inputs=[])
    path.unlink()
    assert not check_export_path(path, "genotypes", csv_path, overwrite=False, inputs=[])
    csv_path.write_text("genotype,yield")
    with pytest.raises(OutputError, match="Add --overwrite"):
        check_export_path(path, "genotypes", csv_path, overwrite=False, inputs=[])
