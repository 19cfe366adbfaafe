"""Discovery of a campaign's flights, and tracking of each plant through them."""
