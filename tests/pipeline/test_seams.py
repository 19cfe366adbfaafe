"""With an exact mock backend, the result is independent of tile size, block size and worker count."""

import shutil
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fieldpheno
from fieldpheno.geometry.box import Size
from fieldpheno.segmentation import heads, segmenter
from fieldpheno.segmentation.backend import Cells
from fieldpheno.segmentation.model import Thresholds, find_model
from fieldpheno.segmentation.votes import CELL
from tests.helpers.mosaics import TILED, save_raster
from tests.helpers.runs import read_rows
from tests.helpers.votes import encode_channels

HEIGHT, WIDTH, MAX_RADIUS_PX, LEAF_COUNT = 450, 518, 96, 5
PLANTS = {
    "on a corner of four blocks": (128, 128, 40),
    "on a border between blocks": (256, 70, 30),
    "wider than a tile": (256, 256, 85),
    "at the edge": (2, 330, 40),
    "in the last corner": (447, 515, 30),
    "touching": (120, 420, 45),
    "touched": (175, 440, 45),
    "seedling": (384, 192, 14),
}
WEEDS = [(384, 384, 12), (320, 64, 6)]


def build_exact_channels():
    """Return the exact network output per cell for PLANTS, as rosettes of five leaves, and WEEDS."""
    raw = np.zeros((HEIGHT // CELL, WIDTH // CELL, heads.CHANNELS), np.float32)
    raw[..., heads.VEGETATION] = -9
    cell_centers = np.stack(np.indices(raw.shape[:2]), -1) * CELL + CELL / 2

    def add_leaf(cells, plant_center, is_weed):
        cells &= raw[..., 0] < 0
        leaf_center = cell_centers[cells].mean(0)
        raw[cells, heads.VEGETATION], raw[cells, heads.WEED] = 9, 9 if is_weed else -9
        level_offsets = (
            (heads.LEAF, leaf_center - cell_centers[cells]),
            (heads.PLANT, plant_center - leaf_center),
        )
        for channels, offset in level_offsets:
            vote_channels = np.full((cells.sum(), channels.stop - channels.start), -1.5)
            vote_channels[:, heads.OFFSET], vote_channels[:, heads.SEED] = (
                np.arcsinh(offset / heads.OFFSET_UNIT_PX),
                9,
            )
            raw[cells, channels] = vote_channels

    for *center, length in PLANTS.values():
        for degrees in range(10, 360, 360 // LEAF_COUNT):
            leaf_center = center + 0.55 * length * np.array(
                [np.sin(np.radians(degrees)), np.cos(np.radians(degrees))]
            )
            leaf = (leaf_center[::-1] / CELL, (0.9 * length / CELL, 0.45 * length / CELL), degrees)
            cells = cv2.ellipse(np.zeros(raw.shape[:2], np.uint8), leaf, 1, cv2.FILLED) > 0
            add_leaf(cells, np.array(center), is_weed=False)
    for *center, radius in WEEDS:
        center = np.array(center)
        add_leaf(np.linalg.norm(cell_centers - center, axis=-1) < radius, center, is_weed=True)
    return raw


@dataclass
class MockBackend:
    """A backend that looks up `raw` at the mosaic position encoded in each pixel's color."""

    raw: np.ndarray
    needs_equal_tiles = False

    def run_coarse_pass(self, overview):
        return None, np.ones(overview[::2, ::2, 0].shape, bool)

    def run_fine_pass(self, rgb, context, tiles):
        tile_cells = []
        for core, _ in tiles:
            colors = rgb[core.top : core.bottom : CELL, core.left : core.right : CELL].astype(int)
            row, column, high_bits = np.moveaxis(colors, -1, 0)
            raw = self.raw[(row + high_bits // 8 % 8 * 256) // CELL, (column + high_bits % 8 * 256) // CELL]
            rows, columns = np.nonzero((raw[..., 0] > 0) & (high_bits > 0))
            tile_cells.append(
                Cells(core.top + CELL * rows, core.left + CELL * columns, encode_channels(raw[rows, columns]))
            )
        return tile_cells


@pytest.fixture(scope="module")
def run_pipeline(tmp_path_factory):
    directory, backend = tmp_path_factory.mktemp("seams"), MockBackend(build_exact_channels())
    rows, columns = np.indices((HEIGHT, WIDTH))
    pixels = np.dstack([rows, columns, 64 + rows // 256 * 8 + columns // 256]).astype(np.uint8)
    mosaic_paths = {
        "tiles": save_raster(directory / "tiles.tif", pixels, **TILED),
        "strips": save_raster(directory / "strips.tif", pixels),
    }
    beet = find_model("beet")
    shutil.copytree(beet.directory, directory / "model")
    replace(beet.model_spec, reach_px=MAX_RADIUS_PX, thresholds=Thresholds()).save(directory / "model")

    def run_with_block_size(block, layout="tiles", **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(segmenter, "_load_backend", lambda *_: backend)
            patch.setattr("fieldpheno.tiling.blocks.MAX_BLOCK_SIZE", block)
            return read_rows(
                fieldpheno.run(mosaic_paths[layout], overwrite=True, model=directory / "model", **options)
            )

    return run_with_block_size


@pytest.fixture(scope="module")
def reference_result(run_pipeline):
    return run_pipeline(Size(1024, 1024), tile_size="1024x1024", workers=1)


def test_single_block_run_detects_all_instances(reference_result):
    plants = reference_result["plants"]
    assert [plant["plant_id"] for plant in plants] == list(range(1, len(PLANTS) + 1))
    assert [plant["leaf_count"] for plant in plants if not plant["is_cut"]] == [LEAF_COUNT] * 6
    assert len(reference_result["weeds"]) == len(WEEDS)


def generate_sizes(min_px, max_px):
    lengths = st.integers(min_px, max_px)
    return st.builds(Size, lengths, lengths)


@settings(max_examples=10)
@example(block=Size(128, 128), tile=Size(64, 64), overlap=32, workers=3, layout="tiles")
@given(
    block=generate_sizes(128, 400),
    tile=generate_sizes(160, 300),
    overlap=st.integers(0, 64),
    workers=st.integers(1, 4),
    layout=st.sampled_from(["tiles", "strips"]),
)
def test_any_partition_matches_single_block_run(
    run_pipeline, reference_result, block, tile, overlap, workers, layout
):
    result = run_pipeline(block, layout, tile_size=tile, overlap=overlap, workers=workers)
    for layer, rows in reference_result.items():
        for actual, expected in zip(result[layer], rows, strict=True):
            assert actual == expected
