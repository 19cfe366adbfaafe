"""Per-block statistics for the field-level steps, computed while pixels and votes are in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from fieldpheno.clustering.cell_index import compute_position_key
from fieldpheno.clustering.cluster import Clusters
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import to_pixels
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.mosaic.normalization import Patch
from fieldpheno.traits.cover import rasterize_vegetation, sum_cover
from fieldpheno.traits.footprint import trace_block_footprint
from fieldpheno.traits.heights import HeightSampler
from fieldpheno.traits.morphology import estimate_bbch
from fieldpheno.traits.zonal_statistics import sum_indices

type Tables = dict[str, pa.Table]


@dataclass(frozen=True)
class BlockStatistics:
    """Computes the per-block tables that `FieldAggregator` combines."""

    georeference: Georeference
    has_growth_stages: bool = False
    plot_edges_path: Path | None = None
    """A saved `PolygonEdges`, passed by path so that it is not serialized with every task."""
    height_sampler: HeightSampler | None = None
    user_indices: Mapping[str, str] = field(default_factory=dict)

    def compute_pixel_statistics(
        self, patch: Patch, votes: np.ndarray | None, window: Box, block: Box
    ) -> Tables:
        """Return the footprint, index sums and bare elevations of `block`.

        `patch` covers `window`. `votes` is None in a run without a model.
        """
        tables = {"footprint": trace_block_footprint(patch.valid, window, block)}
        if self.plot_edges_path:
            canopy = None if votes is None else rasterize_vegetation(votes, window)
            plot_edges = PolygonEdges.load(self.plot_edges_path)
            tables["indices"] = sum_indices(plot_edges, patch, window, block, canopy, self.user_indices)
        if self.height_sampler:
            tables["bare_elevations"] = self.height_sampler.sum_bare_elevations(patch, window, block)
        return tables

    def add_plant_statistics(
        self, tables: Tables, votes: np.ndarray, clusters: Clusters, block: Box
    ) -> Tables:
        """Return `tables` with the growth stages, top elevations, features and cover of the candidates."""
        plants = tables["plants"]
        plants = plants.append_column("bbch", self._estimate_growth_stages(plants, tables["leaves"]))
        keys = compute_position_key(*clusters.plant_seeds.T.astype(np.int64))
        order = np.argsort(keys)
        block_indices = order[np.searchsorted(keys, plants["plant_id"].to_numpy(), sorter=order)]
        features = clusters.candidates.to_matrix()[block_indices]
        candidates = plants.drop_columns("geometry")
        for index, values in enumerate(features.T):
            candidates = candidates.append_column(f"feature_{index}", [values])
        if self.height_sampler:
            shapes = to_pixels(shapely.from_wkb(plants["geometry"].to_numpy()), self.georeference)
            candidates = candidates.append_column("top_m", [self.height_sampler.measure_plant_tops(shapes)])
        tables = tables | {"plants": plants, "candidates": candidates}
        if self.plot_edges_path:
            tables["cover"] = sum_cover(PolygonEdges.load(self.plot_edges_path), votes, clusters, block)
        return tables

    def _estimate_growth_stages(self, plants: pa.Table, leaves: pa.Table) -> pa.Array:
        if not self.has_growth_stages:
            return pa.nulls(len(plants), pa.int64())
        plant_indices = np.searchsorted(plants["plant_id"].to_numpy(), leaves["plant_id"].to_numpy())
        stages = estimate_bbch(plant_indices, leaves["area_cm2"].to_numpy(), len(plants))
        return pa.array(stages, mask=plants["is_cut"].to_numpy())
