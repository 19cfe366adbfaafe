# A campaign of several flights:
#   fieldpheno campaign campaign.yaml -o results
# Paths are relative to this file's directory. Every option of `fieldpheno run` is a valid key.
plots: plots.shp
plot_id: Plot               # The plot ID column, in the plot file and in the field book.
plot_buffer: 0.1            # Inward buffer in meters.
field_book: field_book.csv
planting_date: 2025-04-08   # Converts between dates and days after planting.
# genotype: Genotype        # Rank the values of this column by each trait.
# replicate: Block
# reference_flight: second  # The flight on which the plots were drawn. By default, it is detected.
# dtm: bare_soil.tif        # By default, the terrain is estimated from each DSM.
# bands: blue,green,red,rededge,nir

# folder: flights           # Adds every mosaic in this directory to the listed flights.
flights:
  - flights/2025-05-06_ortho.tif   # The date is parsed from the name, and the DSM is discovered.
  - ortho: flights/second.tif
    date: 2025-05-13
    dsm: surfaces/second_surface.tif
  - ortho: flights/third.tif
    dap: 42
    name: after_hail
