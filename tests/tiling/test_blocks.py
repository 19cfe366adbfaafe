from hypothesis import given
from hypothesis import strategies as st

from fieldpheno.geometry.box import Box, Size
from fieldpheno.tiling.blocks import MAX_BLOCK_SIZE, Blocks, choose_block_size

TILE_SIZE = Size(960, 448)
LENGTHS_PX = st.integers(1, 20_000)


@given(height=LENGTHS_PX, width=LENGTHS_PX, worker_count=st.integers(1, 64), distance=st.integers(0, 2000))
def test_block_size_is_a_tile_multiple_and_neighbors_match_brute_force(height, width, worker_count, distance):
    bounds = Box(0, 0, height, width)
    blocks = Blocks(bounds, choose_block_size(bounds, TILE_SIZE, worker_count))
    assert blocks.size.width % TILE_SIZE.width == blocks.size.height % TILE_SIZE.height == 0
    assert blocks.size.width <= MAX_BLOCK_SIZE.width
    assert blocks.size.height <= MAX_BLOCK_SIZE.height
    all_blocks = list(blocks)
    assert len(all_blocks) == len(blocks)
    center_block = all_blocks[len(all_blocks) // 2]
    assert blocks.find_neighbor_blocks(center_block, distance) == [
        block for block in all_blocks if (block & center_block.expand(distance)).area
    ]


def test_small_mosaic_has_at_least_one_block_per_worker():
    bounds = Box(0, 0, 3000, 3000)
    assert len(Blocks(bounds, choose_block_size(bounds, TILE_SIZE, 4))) >= 4
