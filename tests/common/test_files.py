import re
from pathlib import Path

import numpy as np
import pytest

from fieldpheno.common.files import check_output_path, compute_fingerprint, lock_output, write_atomically
from fieldpheno.errors import OutputError


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "result.gpkg"
    path.write_text("old")
    return path


def test_atomic_write_replaces_the_file_only_on_exit(existing_path):
    with write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("new")
        assert (temporary_path.parent, temporary_path.suffix) == (existing_path.parent, ".gpkg")
        assert existing_path.read_text() == "old"
    assert existing_path.read_text() == "new"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_interrupted_atomic_write_keeps_the_file_and_removes_the_temporary_file(existing_path):
    def write_and_interrupt():
        with write_atomically(existing_path) as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert existing_path.read_text() == "old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_new_output_path_is_accepted_without_creating_directories(tmp_path):
    path = tmp_path / "new" / "result.GPKG"
    check_output_path(path, overwrite=False, inputs=[tmp_path / "missing.tif"], suffixes=[".gpkg"])
    assert list(tmp_path.iterdir()) == []


def test_existing_output_requires_overwrite_or_ownership(existing_path):
    with pytest.raises(OutputError, match=r"result\.gpkg exists.*--overwrite"):
        check_output_path(existing_path, overwrite=False)
    check_output_path(existing_path, overwrite=True, inputs=[existing_path.with_name("missing.tif")])
    check_output_path(existing_path, overwrite=False, is_own=True)
    assert existing_path.read_text() == "old"


def test_input_is_rejected_as_output_under_any_path(existing_path):
    hard_link = existing_path.with_name("link.gpkg")
    hard_link.hardlink_to(existing_path)
    for input_path in (existing_path, hard_link):
        with pytest.raises(OutputError, match="also an input"):
            check_output_path(existing_path, overwrite=True, is_own=True, inputs=[input_path])


def test_write_protected_output_is_rejected_despite_overwrite(existing_path):
    existing_path.chmod(0o444)
    with pytest.raises(OutputError, match="write-protected"):
        check_output_path(existing_path, overwrite=True, is_own=True)


@pytest.mark.parametrize(
    ("relative_path", "message"),
    [
        ("result.csv", "ends in .gpkg"),
        ("directory.gpkg", "directory.gpkg is a directory"),
        ("result.gpkg/nested/result.gpkg", "result.gpkg is a file, not a directory"),
    ],
)
def test_invalid_output_path_is_rejected(existing_path, relative_path, message):
    directory = existing_path.parent
    (directory / "directory.gpkg").mkdir()
    with pytest.raises(OutputError, match=re.escape(message)):
        check_output_path(directory / relative_path, overwrite=True, suffixes=[".gpkg"])


def test_lock_excludes_a_second_writer_until_released(tmp_path):
    output, lock_path = tmp_path / "result.gpkg", tmp_path / "workspace" / "lock"
    with (
        lock_output(output, lock_path),
        pytest.raises(OutputError, match=r"Another run is writing .*result\.gpkg"),
        lock_output(output, lock_path),
    ):
        pass
    with lock_output(output, lock_path):
        assert lock_path.exists()


def test_error_in_the_locked_block_propagates_and_releases_the_lock(tmp_path):
    output, lock_path = tmp_path / "result.gpkg", tmp_path / "lock"
    with pytest.raises(FileNotFoundError), lock_output(output, lock_path):
        output.read_text()
    with lock_output(output, lock_path):
        assert lock_path.exists()


def test_lock_directory_that_cannot_be_created_raises_output_error(existing_path):
    with (
        pytest.raises(OutputError, match=r"other\.gpkg cannot be written"),
        lock_output(existing_path.with_name("other.gpkg"), existing_path / "lock"),
    ):
        pass


def test_fingerprint_is_the_sha256_of_the_json():
    assert compute_fingerprint([]) == "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"
    assert compute_fingerprint({"path": Path("a.tif")}) == compute_fingerprint({"path": "a.tif"})
    assert compute_fingerprint([1, 2]) != compute_fingerprint([2, 1])


def test_fingerprint_depends_on_array_elements_that_str_omits():
    original, modified = np.zeros(5000), np.zeros(5000)
    assert compute_fingerprint([original]) == compute_fingerprint([modified])
    modified[2500] = 1
    assert str(original) == str(modified)
    assert compute_fingerprint([original]) != compute_fingerprint([modified])
