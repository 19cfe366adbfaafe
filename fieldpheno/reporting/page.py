"""Rendering and writing the report."""

import logging
from pathlib import Path
from typing import Any

from fieldpheno.common.files import check_output_path, write_atomically
from fieldpheno.common.strings import format_truncated_list
from fieldpheno.errors import OutputError, ResultError
from fieldpheno.output import palette
from fieldpheno.output.formatting import render_template
from fieldpheno.output.reader import CAMPAIGN_NAME, CAMPAIGN_REPORT_NAME, Result, open_result
from fieldpheno.reporting.campaign import CampaignSummary
from fieldpheno.reporting.flight import Count, FlightSummary
from fieldpheno.reporting.genotypes import build_rankings, build_repeatability_table
from fieldpheno.reporting.heat_map import build_heat_map
from fieldpheno.reporting.outliers import build_outliers
from fieldpheno.reporting.plots import PlotSummary
from fieldpheno.reporting.run_warnings import collect_campaign_warnings, collect_flight_warnings
from fieldpheno.reporting.thumbnails import THUMBNAIL_SIZE_PX

_HTML_SUFFIXES = (".html", ".htm")
_GENERATOR_TAG = b'<meta name="generator" content="fieldpheno">'

logger = logging.getLogger(__name__)


def report(result: str | Path, output: str | Path | None = None, *, overwrite: bool = False) -> Path:
    """Write an HTML report on the flight or campaign GeoPackage `result`, and return its path.

    `output` defaults to `result` with the extension .html, or to report.html if `result` is a campaign's
    directory. An existing report is always replaced, and any other file only with `overwrite`.
    """
    if Path(result).is_dir():
        result, output = Path(result, CAMPAIGN_NAME), output or Path(result, CAMPAIGN_REPORT_NAME)
    opened_result = open_result(Path(result))
    if not {"plants", "flights"} & opened_result.columns.keys():
        raise ResultError(
            f"{result} has no `plants` or `flights` layer. Specify a result of `run` or `campaign`."
        )
    path = Path(output) if output else opened_result.path.with_suffix(".html")
    is_own = not overwrite and _is_report(path)
    check_output_path(path, overwrite=overwrite, suffixes=_HTML_SUFFIXES, is_own=is_own)

    page = render_template("fieldpheno.reporting", "report.html", **_build_template_context(opened_result))
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise OutputError(
            f"{path} could not be written ({error.strerror}). Specify another output path."
        ) from error
    logger.info("The report is %s", path)
    return path


def _is_report(path: Path) -> bool:
    return path.suffix.lower() in _HTML_SUFFIXES and path.is_file() and _GENERATOR_TAG in path.read_bytes()


def _build_template_context(result: Result) -> dict[str, Any]:
    campaign = CampaignSummary(result) if "flights" in result.columns else None
    flight: FlightSummary | None
    if campaign:
        flight_name, flight = campaign.find_latest_flight() or (None, None)
        title = result.path.resolve().parent.name if result.path.stem == "campaign" else result.path.stem
        counts, warnings = campaign.get_counts(), collect_campaign_warnings(campaign)
    else:
        flight_name, flight, title = None, FlightSummary(result), result.path.stem
        counts, warnings = flight.get_counts(), collect_flight_warnings(flight)
    context = {
        "title": title,
        "counts": counts,
        "warnings": warnings,
        "campaign": campaign,
        "flight": flight,
        "flight_name": flight_name,
        "flight_labels": campaign.flight_labels if campaign else {},
        "info": (flight.result if flight else result).info,
        "palette": palette,
        "thumbnail_size_px": THUMBNAIL_SIZE_PX,
        "format_truncated_list": format_truncated_list,
        "heat_map": None,
    }
    if (summary := PlotSummary(result)).plots.empty:
        return context
    counts.append(Count("plot", "plots", len(summary.plots)))
    if genotype_count := summary.genotypes.nunique():
        counts.append(Count("genotype", "genotypes", genotype_count))

    def open_flight(name: str | None) -> Result | None:
        if campaign is None:
            return result
        return named_flight.result if (named_flight := campaign.open_flight(name)) else None

    return context | {
        "summary": summary,
        "heat_map": build_heat_map(summary),
        "rankings": build_rankings(summary),
        "repeatability": build_repeatability_table(summary),
        "outliers": build_outliers(summary, open_flight),
    }
