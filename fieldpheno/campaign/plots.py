"""The tables of the plots: their traits per flight and per season, and the genotype means of both."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import shapely

from fieldpheno.analysis.season import SEASON_COLUMNS, compute_season_traits
from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.plot_set import PlotSet, to_plot_keys
from fieldpheno.pipeline.plot_tables import read_seed_counts
from fieldpheno.plots.schema import (
    CAMPAIGN_COLUMNS,
    COUNT_COLUMNS,
    FLIGHT_COLUMNS,
    TEXT_COLUMNS,
    list_ranked_columns,
    list_trait_columns,
)


def build_plot_tables(
    campaign: LinkedCampaign, plots: PlotSet, plot_of_track: np.ndarray, settings: Mapping[str, Any]
) -> dict[str, pd.DataFrame]:
    """Return `plot_flights`, `plot_seasons` and, with a genotype column, `genotypes` and `repeatability`.

    `plot_of_track` is the plot index of each track, or -1. `settings` are as `run_info` stores them.
    """
    index_names = list(settings.get("index", ()))
    table = pd.concat(
        [
            _build_flight_rows(campaign, plots, plot_of_track, index, index_names)
            for index in campaign.results
        ],
        ignore_index=True,
    )
    if (seed_counts := read_seed_counts(plots.columns, settings.get("seeds_per_plot"))) is not None:
        # A flight's result has neither the corrections of this column, nor its values for a drawn plot.
        seed_counts = np.tile(seed_counts, len(campaign.results))
        table["establishment_pct"] = (100 * table["plant_count"].astype(float) / seed_counts).round(5)
    trait_names = [
        name for name in list_trait_columns(table.columns, index_names) if name not in TEXT_COLUMNS
    ]
    table = table.reindex(
        columns=[
            "plot_id",
            *FLIGHT_COLUMNS,
            *plots.columns.columns[1:],
            *trait_names,
            *CAMPAIGN_COLUMNS,
            *TEXT_COLUMNS,
        ]
    )
    dtypes = dict.fromkeys([*COUNT_COLUMNS, "day"], "Int64") | dict.fromkeys(
        ["date", *TEXT_COLUMNS], "string"
    )
    table = table.astype({name: dtype for name, dtype in dtypes.items() if name in table})
    season_traits = compute_season_traits(table)[list(SEASON_COLUMNS)].astype(float).round(5)
    # A user's column may have the name of a season trait, which the plot file's reader does not reserve.
    user_columns = plots.columns.rename(
        columns=lambda name: "user_" * (name.lower() in SEASON_COLUMNS) + name
    )
    tables = {"plot_flights": table, "plot_seasons": user_columns.join(season_traits.reset_index(drop=True))}
    if settings.get("genotype"):
        traits = [*list_ranked_columns(trait_names, index_names), "loss_pct"]
        tables |= _build_genotype_tables(
            tables, plots, settings["genotype"], settings.get("replicate"), traits
        )
    return tables


def _build_flight_rows(
    campaign: LinkedCampaign, plots: PlotSet, plot_of_track: np.ndarray, index: int, index_names: list[str]
) -> pd.DataFrame:
    result = campaign.results[index]
    traits = result.read_frame(
        "plots", ["plot_id", *list_trait_columns(result.columns["plots"], index_names)]
    )
    traits = traits.set_axis(to_plot_keys(traits.pop("plot_id")))
    traits = traits[~traits.index.duplicated()].reindex(plots.keys).reset_index(drop=True)
    if index in campaign.links.registrations:
        counts = campaign.tracks.count_by_plot(plot_of_track, len(traits), index).round(5)
        traits = traits.join(counts[traits["plant_count"].notna()])  # NULL if not imaged, or closed.
    return plots.columns.join(traits).assign(**campaign.flight_times.loc[index])


def _build_genotype_tables(
    tables: Mapping[str, pd.DataFrame],
    plots: PlotSet,
    genotype: str,
    replicate: str | None,
    traits: list[str],
) -> dict[str, pd.DataFrame]:
    """Fit each flight's `traits`, and the season traits, whose `flight` is NULL."""
    from fieldpheno.analysis.genotypes import fit_genotypes

    centers_m = shapely.bounds(shapely.centroid(plots.shapes))[:, :2]
    groups = [(name, rows, traits) for name, rows in tables["plot_flights"].groupby("flight", sort=False)]
    parts: dict[str, list[pd.DataFrame]] = {"genotypes": [], "repeatability": []}
    for flight_name, rows, names in [*groups, (None, tables["plot_seasons"], list(SEASON_COLUMNS))]:
        fits = fit_genotypes(rows.reset_index(drop=True), centers_m, genotype, replicate, names)
        for table, fit in zip(parts.values(), fits, strict=True):
            fit.insert(0, "flight", pd.array([flight_name] * len(fit), "string"))
            table.append(fit)
    return {name: pd.concat(table, ignore_index=True) for name, table in parts.items()}
