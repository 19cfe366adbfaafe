"""The experimental design of a trial: the genotype and the replicate of each plot."""

import logging
import re
import unicodedata

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from fieldpheno.analysis.field_effects import build_indicator_matrix
from fieldpheno.common.strings import find_name, format_truncated_list, suggest_name
from fieldpheno.errors import PlotsError

MAX_REPLICATE_COUNT = 1000
# A space between two digits is significant: `1 23` is not `12 3`.
_INSIGNIFICANT_SPACE = re.compile(r"(?<!\d) | (?!\d)")

logger = logging.getLogger(__name__)


def check_design(columns: pd.DataFrame, genotype: str | None, replicate: str | None) -> None:
    """Raise `PlotsError` unless `genotype` and `replicate` name usable `columns`, which has a row per plot.

    Log a warning about names that are merged, plots that are excluded and replicates that are disconnected.
    """
    if genotype is None:
        if replicate is not None:
            raise PlotsError(f"--replicate {replicate} requires --genotype. Add --genotype COLUMN.")
        return
    raw_names = _format_labels(columns[find_design_column(columns, genotype, "--genotype")])
    names = read_labels(columns, genotype, "--genotype")
    if names.nunique() < 2:
        raise PlotsError(
            f"--genotype {genotype}: the column has fewer than two different names. "
            "Specify the column of the plot file or the field book that holds the genotypes."
        )
    if replicate is not None:
        _check_replicates(columns, genotype, replicate, names)
    if len(merged := raw_names[raw_names.ne(names) & names.notna()].drop_duplicates()):
        logger.warning(
            "Genotype names that differ only in case or spaces are analyzed as one: %s.",
            format_truncated_list(f'"{raw_name}" as "{names[index]}"' for index, raw_name in merged.items()),
        )
    if missing_count := names.isna().sum():
        logger.warning(
            "The column %s is empty for %d of the %d plots. The genotype means exclude them.",
            genotype,
            missing_count,
            len(names),
        )
    if not names.dropna().duplicated().any():
        logger.warning("No genotype in %s has two plots, so standard errors cannot be estimated.", genotype)


def find_design_column(columns: pd.DataFrame, name: str, option: str) -> str:
    """Return the column of `columns` that matches `name`, which is the value of `option`."""
    # The field book's ROW is stored as book_ROW if the plot file has a column row.
    if name not in columns and f"book_{name}" in columns:
        return f"book_{name}"
    if (column := find_name(name, columns.columns)) is None:
        raise PlotsError(
            f"{option} {name}: neither the plots nor the field book have this column. "
            + suggest_name(name, columns.columns)
        )
    return column


def read_labels(columns: pd.DataFrame, name: str, option: str) -> pd.Series:
    """Return the column `name` as text with a range index. A blank is null.

    Labels that differ only in case or spaces get their most frequent spelling.
    """
    labels = _format_labels(columns[find_design_column(columns, name, option)])
    label_by_key: dict[str, str] = {}
    merged = {}
    for label in labels.value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
        key = _INSIGNIFICANT_SPACE.sub("", unicodedata.normalize("NFKC", label).casefold())
        merged[label] = label_by_key.setdefault(key, label)
    return labels.map(merged).astype("str")


def _format_labels(values: pd.Series) -> pd.Series:
    # An integer column with a missing value is read as floats.
    labels = values.convert_dtypes().astype("str").reset_index(drop=True)
    return labels.map(lambda label: " ".join(label.split()) or None, na_action="ignore").astype("str")


def _check_replicates(columns: pd.DataFrame, genotype: str, replicate: str, names: pd.Series) -> None:
    replicates = read_labels(columns, replicate, "--replicate")[names.notna()]
    problem = None
    genotype_column = find_design_column(columns, genotype, "--genotype")
    if find_design_column(columns, replicate, "--replicate") == genotype_column:
        problem = "it is also the genotype column"
    elif replicates.isna().all():
        problem = "the column is empty"
    elif replicates.nunique() == len(replicates):
        problem = "every plot has a different value"
    elif replicates.nunique() > MAX_REPLICATE_COUNT:
        problem = f"the column has {replicates.nunique():,} values, and the limit is {MAX_REPLICATE_COUNT:,}"
    if problem:
        raise PlotsError(
            f"--replicate {replicate}: {problem}. Specify the column of the blocks, or omit the option."
        )
    if not names.dropna().duplicated().any():
        return
    incidence = build_indicator_matrix(pd.factorize(names.dropna())[0]).T @ build_indicator_matrix(
        pd.factorize(replicates)[0]
    )
    set_count, set_of_replicate = connected_components(incidence.T @ incidence)
    if set_count > 1:
        logger.warning(
            "The values of %s form %d sets that share no genotype (the largest has %d). The differences "
            "between these sets are confounded with the genotypes, and remain in the adjusted means.",
            replicate,
            set_count,
            np.bincount(set_of_replicate).max(),
        )
