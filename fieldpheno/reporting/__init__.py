"""A self-contained HTML report on a flight or a campaign."""
