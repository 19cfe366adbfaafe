# The shipped model `beet`. workflows/rebuild_models.py prepares the datasets and sets their directory.
start_from: beet
crop: sugar beet
simulation:
  scenes: beet
  share: 0.6
  reuse: 10
datasets:
  - path: phenobench_labelled
    share: 22
    classes: [soil, crop, weed, vegetation, unknown]
    hold_out: ["*_P0030853", "*_P003094?", "*_P0034119", "*_P0034279", "*_P0034280", "*_P0038055"]
    zooms: [1, 1, 1, 1, 0.7, 0.45]
  - path: sugarbeets2016
    share: 6
    zooms: [1, 1.3]
    loose: true
  - path: vegann_beet
    share: 2
    classes: [soil, crop, weed, crop, unknown]
    zooms: [0.4, 0.65]
  # Another crop is weed to this model, which lets `--crop auto` recognize sugar beet.
  - path: potato
    share: 1.5
    classes: [soil, weed, weed]
    hold_out: ["tile_[789]_*"]
    zooms: [1]
    loose: true
  # As weeds, these would teach that any closed canopy, and any seedling on straw, is weed.
  - path: vegann_other
    share: 1
    classes: [soil, vegetation, vegetation, vegetation, unknown]
    zooms: [0.25, 0.5]
  - path: growing_soy
    share: 1.5
    classes: [soil, vegetation, weed]
    zooms: [1]
    loose: true
schedule:
  steps: 20000
  batch: 16
  crop_px: 384
  learning_rate: 0.003
  camera: 0.9
  remix: 0.4
  seed: 3
  loss:
    weed: 2
