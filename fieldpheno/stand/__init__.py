"""Row detection, spacing and crop/weed classification: arrays in, arrays out."""
