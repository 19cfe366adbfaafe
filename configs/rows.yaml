# The shipped model `rows`: plants of any row crop, without leaves.
# workflows/rebuild_models.py prepares the datasets and sets their directory.
start_from: rows
simulation:
  scenes: rows
  share: 0.78
  reuse: 8
datasets:
  - path: potato
    share: 9
    hold_out: ["tile_[789]_*"]
    zooms: [0.16, 0.2, 0.25, 0.3, 0.38]
    loose: true
  - path: phenobench_labelled
    share: 6
    classes: [soil, crop, weed, vegetation, unknown]
    hold_out: ["*_P0030853", "*_P003094?", "*_P0034119", "*_P0034279", "*_P0034280", "*_P0038055"]
    zooms: [0.08, 0.11, 0.15]
  # These have no plant instances, and teach only what vegetation is.
  - path: growing_soy
    share: 3
    classes: [soil, vegetation, vegetation]
    zooms: [0.35, 0.6, 1]
    loose: true
  - path: vegann_other
    share: 3.5
    classes: [soil, vegetation, vegetation, vegetation, unknown]
    zooms: [0.125, 0.25]
  - path: vegann_beet
    share: 0.5
    classes: [soil, vegetation, vegetation, vegetation, unknown]
    zooms: [0.125, 0.25]
schedule:
  steps: 20000
  batch: 24
  crop_px: 256
  learning_rate: 0.003
  remix: 0.4
  seed: 3
  loss:
    weed: 1
