"""Field-level steps after the last block: crop/weed classification, rows, heights and the plot tables."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fieldpheno.common.files import write_atomically
from fieldpheno.geometry.local_frame import LocalFrame, to_pixels
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.output.numbering import assign_ids, concatenate_columns
from fieldpheno.pipeline.block_statistics import BlockStatistics
from fieldpheno.pipeline.field_classes import CandidateClass, FieldClasses, TableReader
from fieldpheno.pipeline.model_selection import ModelChoice
from fieldpheno.pipeline.plot_tables import PlotDesign
from fieldpheno.pipeline.quality_checks import check_classification, check_flight_quality, check_plot_quality
from fieldpheno.pipeline.settings import Settings
from fieldpheno.pipeline.stand_tables import measure_stand
from fieldpheno.plots.statistics import compute_countable_areas, compute_height_traits, compute_pixel_traits
from fieldpheno.traits.footprint import build_footprint_layer
from fieldpheno.traits.heights import HeightSampler

logger = logging.getLogger(__name__)

type Layers = dict[str, Iterable[pa.Table]]


@dataclass(frozen=True)
class FieldAggregator:
    """Combines the per-block tables into the layers of a result."""

    mosaic: Mosaic
    """At the working resolution."""
    native_gsd_mm: float
    model_choice: ModelChoice | None
    design: PlotDesign | None
    height_sampler: HeightSampler | None
    settings: Settings

    def prepare_block_statistics(self, directory: Path) -> BlockStatistics:
        """Save the plot edges in the shared `directory`, and return the statistics that workers compute."""
        georeference, plot_edges_path = self.mosaic.georeference, None
        if self.design:
            plot_edges_path = directory / "plots.npz"
            with write_atomically(plot_edges_path) as temporary_path:
                PolygonEdges.from_shapes(to_pixels(self.design.plots.shapes, georeference)).save(
                    temporary_path
                )
        has_growth_stages = bool(self.model_choice and self.model_choice.has_growth_stages)
        return BlockStatistics(
            georeference, has_growth_stages, plot_edges_path, self.height_sampler, self.settings.index
        )

    def build_layers(self, read_tables: TableReader) -> Layers:
        """Return every layer of the result as a stream of tables, and log the quality warnings."""
        georeference, sampler, design = self.mosaic.georeference, self.height_sampler, self.design
        local_frame = LocalFrame.from_georeference(georeference, self.mosaic.bounds)
        footprint = build_footprint_layer(read_tables("footprint"), georeference, local_frame)
        terrain = sampler.estimate_terrain_levels(read_tables("bare_elevations")) if sampler else None
        plots = design.plots if design else None
        classes = None
        if self.model_choice:
            thresholds, shapes = (
                self.model_choice.model.model_spec.thresholds,
                plots.shapes if plots else None,
            )
            classes = FieldClasses.from_blocks(
                read_tables, thresholds, self.mosaic.gsd_mm, shapes, bool(sampler)
            )
        read_layer: TableReader = partial(classes.read_layer, read_tables) if classes else lambda _: []
        layers: Layers = {**assign_ids(read_layer), "flown": [footprint]}

        trait_groups, countable_m2 = [], np.empty(0)
        if plots:
            sums = chain(read_tables("indices"), classes.sum_cover(read_tables("cover")) if classes else [])
            pixel_traits = compute_pixel_traits(plots, sums, self.mosaic, self.settings.index)
            trait_groups, countable_m2 = [pixel_traits], compute_countable_areas(pixel_traits)
            if sampler and terrain:
                trait_groups.append(compute_height_traits(plots, pixel_traits, sampler, terrain))
            _log_warnings(check_plot_quality(pixel_traits))

        plants = None
        if classes:
            plants, has_canopy = classes.plants, (classes.classes == CandidateClass.CANOPY).any()
            canopy = read_layer("canopy") if has_canopy else []
            stand = measure_stand(
                plants, local_frame, footprint, canopy, plots, countable_m2, self.settings.plant_spacing
            )
            columns = stand.plant_columns.append_column("score", [plants["score"].to_numpy(float)])
            columns = columns.append_column("is_edited", [np.zeros(len(plants), bool)])
            if terrain:
                position = georeference.to_grid(plants["center_x"], plants["center_y"])
                heights_cm = 100 * np.maximum(
                    terrain.compute_heights_m(plants["top_m"].to_numpy(), *position), 0
                )
                columns = columns.append_column("height_cm", pa.array(heights_cm, mask=np.isnan(heights_cm)))
            layers |= {
                "plants": _set_columns(layers["plants"], columns),
                "rows": [stand.rows],
                "gaps": [stand.gaps],
            }
            if has_canopy:
                layers["canopy"] = read_layer("canopy")
            trait_groups += [] if stand.plot_traits is None else [stand.plot_traits]
            plants = plants.assign(row_id=stand.plant_columns["row_id"].to_numpy())
            self._log_quality_warnings(classes, read_layer, plants)
        if design:
            layers |= {
                name: [table]
                for name, table in design.build_layers(trait_groups, plants, self.native_gsd_mm).items()
            }
        return layers

    def _log_quality_warnings(
        self, classes: FieldClasses, read_layer: TableReader, plants: pd.DataFrame
    ) -> None:
        if canopy_count := int((classes.classes == CandidateClass.CANOPY).sum()):
            logger.warning(
                "The canopy is closed over %.0f%% of the crop. It counts as cover and is in the layer "
                "`canopy`, but its plants cannot be counted.",
                100 * canopy_count / (canopy_count + len(plants)),
            )
        if canopy_count <= len(plants):
            weed_area_cm2 = concatenate_columns(read_layer("weeds"), ["area_cm2"])["area_cm2"].sum()
            _log_warnings(check_flight_quality(plants, weed_area_cm2, self.native_gsd_mm))
            _log_warnings(check_classification(classes.classification) if len(plants) else [])


def _log_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        logger.warning("%s", message)


def _set_columns(plant_tables: Iterable[pa.Table], columns: pa.Table) -> Iterator[pa.Table]:
    """Yield each of `plant_tables` with the rows of `columns` that belong to its final `plant_id`s."""
    for table in plant_tables:
        rows = columns.take(table["plant_id"].to_numpy() - 1)
        yield pa.table(
            dict(zip(table.column_names + rows.column_names, table.columns + rows.columns, strict=True))
        )
