"""Training of the ear networks."""
