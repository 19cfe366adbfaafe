"""The `plots` layer, the genotype tables, and their CSV files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.common.strings import find_name, format_truncated_list, suggest_name
from fieldpheno.errors import PlotsError
from fieldpheno.geometry.local_frame import to_multipolygon_wkb
from fieldpheno.pipeline.quality_checks import flag_plots
from fieldpheno.plots.schema import (
    COUNT_COLUMNS,
    INDEX_SUFFIXES,
    STAND_COLUMNS,
    list_ranked_columns,
    list_trait_columns,
    to_table,
)

if TYPE_CHECKING:
    from fieldpheno.plots.layout import Plots


@dataclass(frozen=True)
class PlotDesign:
    """The plots with the options that refer to their columns."""

    plots: Plots
    seed_counts: np.ndarray | None
    index_names: tuple[str, ...]
    genotype: str | None
    replicate: str | None

    @classmethod
    def from_settings(cls, plots: Plots, settings: Mapping[str, Any]) -> Self:
        """Check the columns that `settings`, as stored in `run_info`, name. Raises `PlotsError`."""
        genotype, replicate, index_names = (
            settings.get("genotype"),
            settings.get("replicate"),
            tuple(settings.get("index", ())),
        )
        if genotype:
            from fieldpheno.analysis.genotypes import check_design

            check_design(plots.columns, genotype, replicate)
        user_names = {name.casefold() for name in plots.columns}
        for name in (index + suffix for index in index_names for suffix in INDEX_SUFFIXES):
            if name.casefold() in user_names:
                raise PlotsError(f"The plots already have a column {name}. Give the --index another name.")
        return cls(
            plots,
            read_seed_counts(plots.columns, settings.get("seeds_per_plot")),
            index_names,
            genotype,
            replicate,
        )

    def build_layers(
        self, trait_groups: Iterable[pd.DataFrame], plants: pd.DataFrame | None, gsd_mm: float
    ) -> dict[str, pa.Table]:
        """Return `plots` and, with a genotype column, `genotypes` and `repeatability`.

        `trait_groups` are by plot index. `plants` has `plot`, `score` and `row_id`, or is None without a
        model.
        """
        plots, traits = self.plots, pd.concat(trait_groups, axis=1).astype(float)
        traits = traits.reindex(columns=traits.columns.union(STAND_COLUMNS))
        if self.seed_counts is not None:
            traits["establishment_pct"] = 100 * traits["plant_count"] / self.seed_counts
        traits = traits.round(5).assign(
            quality_flag=flag_plots(traits, plants, gsd_mm),
            plot_note=pd.Series(plots.notes, dtype="string").replace("", None),
        )
        traits = traits[list_trait_columns(traits.columns, self.index_names)]
        table = plots.columns.join(traits.astype({name: "Int64" for name in COUNT_COLUMNS if name in traits}))
        layers = {"plots": to_table(table).append_column("geometry", to_multipolygon_wkb(plots.shapes))}
        if self.genotype:
            from fieldpheno.analysis.genotypes import fit_genotypes

            centers_m = plots.local_frame.to_meters(shapely.bounds(shapely.centroid(plots.shapes))[:, :2])
            names = list_ranked_columns(traits.columns, self.index_names)
            genotypes, repeatability = fit_genotypes(table, centers_m, self.genotype, self.replicate, names)
            layers |= {"genotypes": to_table(genotypes), "repeatability": to_table(repeatability)}
        return layers


def get_csv_path(result_path: Path, layer: str) -> Path:
    return result_path.with_name(f"{result_path.stem}_{layer}.csv")


def read_seed_counts(columns: pd.DataFrame, count_or_name: int | str | None) -> np.ndarray | None:
    if not isinstance(count_or_name, str):
        return None if count_or_name is None else np.full(len(columns), float(count_or_name))
    if (name := find_name(count_or_name, columns)) is None:
        hint = suggest_name(count_or_name, columns)
        raise PlotsError(f"--seeds-per-plot {count_or_name} is neither a count nor a column. {hint}")
    counts = pd.to_numeric(columns[name], errors="coerce").to_numpy(float, na_value=np.nan)
    if len(invalid := columns[name][columns[name].notna() & ~(counts >= 0)]):
        raise PlotsError(
            f"The column {name} holds {format_truncated_list(invalid)}, which is no seed count. Correct it."
        )
    return np.where(counts > 0, counts, np.nan)
