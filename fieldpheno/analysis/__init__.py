"""Statistics over plot tables: genotype means, repeatability and season traits."""
