"""Sequential ids from 1 in row-major order, independent of the partition into blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa


def assign_ids(read_blocks: Callable[[str], Iterable[pa.Table]]) -> dict[str, Iterator[pa.Table]]:
    """Return the layers `plants`, `leaves` and `weeds` as streams of tables with their final ids.

    `read_blocks(layer)` yields the table of each block, in any order. In those, the id of a plant or weed
    encodes its position, and `leaf_id` counts within the plant.
    """
    positions, leaf_counts = concatenate_columns(read_blocks("plants"), ["plant_id", "leaf_count"]).values()
    order = np.argsort(positions)
    positions, leaf_counts = positions[order], np.nan_to_num(leaf_counts[order]).astype(np.int64)
    leaf_id_offsets = np.cumsum(leaf_counts) - leaf_counts
    weed_positions = np.sort(concatenate_columns(read_blocks("weeds"), ["weed_id"])["weed_id"])

    def assign_leaf_ids(leaves: pa.Table) -> pa.Table:
        leaves = _rank_ids(leaves, "plant_id", positions)
        offsets = leaf_id_offsets[leaves["plant_id"].to_numpy() - 1]
        return _replace_column(leaves, "leaf_id", offsets + leaves["leaf_id"].to_numpy())

    return {
        "plants": (_rank_ids(plants, "plant_id", positions) for plants in read_blocks("plants")),
        "leaves": (assign_leaf_ids(leaves) for leaves in read_blocks("leaves")),
        "weeds": (_rank_ids(weeds, "weed_id", weed_positions) for weeds in read_blocks("weeds")),
    }


def concatenate_columns(tables: Iterable[pa.Table], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the columns `names` of all `tables`, without keeping their other columns in memory."""
    # Copies, since a view would keep its whole table alive.
    parts = [[table[name].to_numpy().copy() for name in names] for table in tables]
    parts = parts or [[np.empty(0, np.int64)] * len(names)]
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _rank_ids(table: pa.Table, name: str, sorted_ids: np.ndarray) -> pa.Table:
    """Replace each value of the column `name` with its 1-based rank in `sorted_ids`."""
    return _replace_column(table, name, np.searchsorted(sorted_ids, table[name].to_numpy()) + 1)


def _replace_column(table: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, [values])
