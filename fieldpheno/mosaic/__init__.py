"""Reading any orthomosaic as 8-bit RGB on a grid of square pixels."""
