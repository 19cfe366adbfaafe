import pickle
from dataclasses import replace
from itertools import islice

import pytest

import fieldpheno
from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic import source
from fieldpheno.pipeline import graph, run
from fieldpheno.tiling import blocks
from tests.helpers.mosaics import TILED, save_raster
from tests.helpers.runs import make_field, read_rows


@pytest.fixture(scope="module")
def expected_rows(tmp_path_factory):
    return read_rows(
        fieldpheno.run(save_raster(tmp_path_factory.mktemp("tiles") / "field.tif", make_field(3, 4), **TILED))
    )


@pytest.mark.parametrize("name", ["strips.tif", "stream.png"])
def test_rows_that_span_many_blocks_are_decoded_once(tmp_path, monkeypatch, expected_rows, name):
    pixels, decoded_boxes, read_planes = make_field(3, 4), [], source.read_planes
    options = {"blockysize": 1} if name == "strips.tif" else {"driver": "PNG", "zlevel": 1}
    ortho = save_raster(tmp_path / name, pixels, **options)
    monkeypatch.setattr(
        source, "read_planes", lambda file, box: decoded_boxes.append(box) or read_planes(file, box)
    )
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", Size(960, 448))
    monkeypatch.setattr(graph, "BATCH_SIZE_PER_WORKER", 2)
    assert read_rows(fieldpheno.run(ortho, workers=1, crop="beet")) == expected_rows
    # Reads of at most 16 rows come from sampling, and are excluded.
    assert sum(box.height for box in decoded_boxes if box.height > 16) == len(pixels)


def test_batch_graph_of_a_hundred_hectare_field_is_small(tmp_path, monkeypatch):
    captured_tasks, process_blocks = [], run.process_blocks
    monkeypatch.setattr(
        run,
        "process_blocks",
        lambda tasks, scheduler: captured_tasks.append(tasks) or process_blocks(tasks, scheduler),
    )
    fieldpheno.run(save_raster(tmp_path / "field.tif", make_field(1, 1)))
    large_field_tasks = replace(
        captured_tasks[0], blocks=blocks.Blocks(Box(0, 0, 10**6, 10**6), blocks.MAX_BLOCK_SIZE)
    )
    batch_graph, _ = graph.build_batch_graph(
        large_field_tasks, list(islice(large_field_tasks.blocks, 1000, 1100))
    )
    assert len(batch_graph) < 500
    assert len(pickle.dumps(batch_graph)) < 200_000
