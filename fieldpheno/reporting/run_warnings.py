"""The warnings that a report lists."""

from dataclasses import dataclass

from fieldpheno.output.reader import Result
from fieldpheno.pipeline.quality_checks import check_flight_quality, check_plot_quality
from fieldpheno.reporting.campaign import CampaignSummary
from fieldpheno.reporting.flight import FlightSummary


@dataclass(frozen=True)
class RunWarnings:
    flights_by_message: dict[str, list[str]]
    """The names of the flights that raised each warning. Empty if the report's own result did."""
    is_complete: bool
    """Whether every result is recent enough to store the warnings of its run."""


def collect_flight_warnings(flight: FlightSummary) -> RunWarnings:
    return RunWarnings(
        {message: [] for message in _list_messages(flight)}, _has_stored_warnings(flight.result)
    )


def collect_campaign_warnings(campaign: CampaignSummary) -> RunWarnings:
    """Return the warnings of `campaign` and of its flights, each once."""
    flights_by_message: dict[str, list[str]] = {message: [] for message in campaign.result.info["warnings"]}
    is_complete = _has_stored_warnings(campaign.result)
    for row in campaign.flights.to_dict("records"):
        messages = []
        if row["status"] in ("failed", "unlinked") and not any(
            row["flight"] in message and str(row["note"]) in message for message in flights_by_message
        ):
            messages.append(f"{'Failed' if row['status'] == 'failed' else 'Not linked'}. {row['note']}")
        if flight := campaign.open_flight(row["flight"]):
            messages += _list_messages(flight)
            is_complete &= _has_stored_warnings(flight.result)
        elif row["status"] != "failed":
            messages.append(
                f"{row['file']} is not beside the campaign's file or is damaged, so its warnings are unknown."
            )
        for message in messages:
            flights_by_message.setdefault(message, []).append(row["flight"])
    return RunWarnings(flights_by_message, is_complete)


def _has_stored_warnings(result: Result) -> bool:
    return "warnings" in result.columns["run_info"]


def _list_messages(flight: FlightSummary) -> list[str]:
    """Return the stored warnings of `flight`, or for a format-1 result those that can be recomputed."""
    result = flight.result
    if _has_stored_warnings(result):
        return result.info["warnings"]
    messages = list(check_plot_quality(result.read_frame("plots", ("imaged_pct",))))
    if flight.has_single_plants:
        messages += check_flight_quality(flight.plants, flight.weeds["area_cm2"].sum(), result.info["gsd_mm"])
    return messages
