"""The results of a campaign's flights, with their plants linked. Dicts are keyed by flight index."""

import logging

import pandas as pd
import shapely

from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.initial_match import MIN_PLANT_COUNT
from fieldpheno.campaign.observations import CampaignFrame, Observations
from fieldpheno.campaign.tracking import link_flights
from fieldpheno.campaign.tracks import Tracks
from fieldpheno.output.reader import open_result

logger = logging.getLogger(__name__)


class LinkedCampaign:
    """The results of `flights`, of which at least one has finished, with their plants linked into tracks."""

    def __init__(self, flights: list[Flight]) -> None:
        self.flights = flights
        self.flight_times = pd.DataFrame(
            {
                "flight": pd.array([flight.name for flight in flights], "string"),
                "date": pd.array([flight.date and flight.date.isoformat() for flight in flights], "string"),
                "day": pd.array([flight.day for flight in flights], "Int64"),
            }
        )
        self.results = {
            index: open_result(flight.result_path)
            for index, flight in enumerate(flights)
            if flight.result_path
        }
        self.frame = CampaignFrame.from_result(self.results[min(self.results)])
        self.footprints = {
            index: shapely.union_all(self.frame.read_shapes(result, "flown"))
            for index, result in self.results.items()
        }
        observations = {
            index: Observations.from_result(result, self.frame, self.footprints[index])
            for index, result in self.results.items()
            if result.info["model"]
        }
        # An entirely closed canopy shows no plant, but is no evidence that they are gone.
        self.observations = {
            index: plants
            for index, plants in observations.items()
            if len(plants.points) or not len(plants.canopy)
        }
        self.links = link_flights({index: plants.points for index, plants in self.observations.items()})
        self.tracks = Tracks.from_links(self.links, self.observations, self.flight_times)
        for index in sorted(self.observations.keys() - self.links.track_of_plant.keys()):
            logger.warning("%s is left unlinked. %s", flights[index].name, self.get_status(index)[1])

    def reopen_result(self, index: int) -> None:
        """Read the columns of the flight `index` again, after its plots have been remeasured."""
        self.results[index] = open_result(self.results[index].path)

    def get_status(self, index: int) -> tuple[str, str | None]:
        """Return the `status` and `note` of the flight `index`."""
        if index not in self.results:
            return "failed", self.flights[index].error_message
        if index not in self.observations:
            return "no_single_plants", None
        if index in self.links.track_of_plant:
            return "linked", None
        if len(self.observations[index].points) < MIN_PLANT_COUNT:
            return "unlinked", "Its plants are too few to register it by, so they have no track_id."
        return "unlinked", "Its plants do not clearly fit those of the others, so they have no track_id."
