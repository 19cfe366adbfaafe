"""Copying the columns that the user has added to the tables of campaign.gpkg into the rebuilt tables."""

from collections.abc import Mapping
from itertools import chain

import pandas as pd
import pyarrow as pa

from fieldpheno.campaign.plot_set import to_plot_keys
from fieldpheno.campaign.tables import Layers
from fieldpheno.output.reader import Result

_OBSERVATION_KEY = ["flight", "center_x", "center_y"]
"""Unlike `plant_id`, a center cannot refer to another plant after a flight is recomputed."""
_KEY_COLUMNS = {
    "flights": ["flight"],
    "tracks": ["track_id"],
    "observations": _OBSERVATION_KEY,
    "absences": ["track_id", "flight"],
    "plot_flights": ["plot_id", "flight"],
    "plot_seasons": ["plot_id"],
    "genotypes": ["genotype", "trait", "flight"],
    "repeatability": ["trait", "flight"],
}
"""The columns that identify a row. The user's columns of `plots` are part of the `PlotSet`."""


def list_layer_columns(layers: Layers) -> dict[str, list[str]]:
    """Return the column names of each of `layers`. A stream is replaced by an equivalent one."""
    names = {}
    for layer, tables in layers.items():
        if isinstance(tables, pa.Table):
            names[layer] = tables.column_names
        elif (first_table := next(stream := iter(tables), None)) is not None:
            names[layer], layers[layer] = first_table.column_names, chain([first_table], stream)
    return names


def copy_user_columns(previous: Result, layers: Layers, program_columns: Mapping[str, set[str]]) -> Layers:
    """Return `layers` with those columns of `previous` that are not among the layer's `program_columns`."""
    user_names = {
        layer: names
        for layer, key_columns in _KEY_COLUMNS.items()
        if layer in program_columns and set(key_columns) <= set(previous.columns.get(layer, ()))
        if (names := [name for name in previous.columns[layer] if name.lower() not in program_columns[layer]])
    }
    layers, track_ids = dict(layers), pd.Series()
    if user_names.keys() & {"tracks", "observations", "absences"} and "observations" in program_columns:
        layers["observations"] = pa.concat_tables(layers["observations"], promote_options="permissive")
        track_ids = _map_track_ids(previous, layers["observations"])
    for layer, names in user_names.items():
        table, key_columns = layers[layer], _KEY_COLUMNS[layer]
        assert isinstance(table, pa.Table)
        previous_table = previous.read(layer, [*key_columns, *names])
        previous_keys = previous_table.select(key_columns).to_pandas()
        if "track_id" in previous_keys:
            previous_keys["track_id"] = previous_keys["track_id"].map(track_ids)
        rows = _match_rows(table.select(key_columns).to_pandas(), previous_keys)
        for name in names:
            table = table.append_column(name, previous_table[name].take(rows))
        layers[layer] = table
    return layers


def _map_track_ids(previous: Result, observations: pa.Table) -> pd.Series:
    """Return the new `track_id` by the previous one. A track keeps its identity through any observation."""
    columns = [*_OBSERVATION_KEY, "track_id"]
    old, new = previous.read_frame("observations", columns), observations.select(columns).to_pandas()
    pairs = old.reindex(columns=columns).dropna().merge(new.dropna(), on=_OBSERVATION_KEY)
    return pairs.groupby("track_id_x")["track_id_y"].first()


def _match_rows(keys: pd.DataFrame, previous_keys: pd.DataFrame) -> pa.Array:
    """Return the first row of `previous_keys` that equals each row of `keys`, or NULL."""
    keys, previous_keys = (
        pd.DataFrame({name: to_plot_keys(values) for name, values in frame.items()})
        for frame in (keys, previous_keys)
    )
    rows = keys.merge(previous_keys.drop_duplicates().reset_index(names="row"), how="left", on=list(keys))[
        "row"
    ]
    return pa.array(rows.astype("Int64"))
