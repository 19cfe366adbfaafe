# Train on PhenoBench's labels, preferably on a GPU:
#   fieldpheno train configs/phenobench.yaml --data PhenoBench -o phenobench-model
start_from: beet
crop: sugar beet
# PhenoBench covers one field. Simulated scenes preserve generalization to other soils and scales.
simulation:
  scenes: beet
  share: 0.25
schedule:
  steps: 30000
  batch: 8
  crop_px: 512
  learning_rate: 0.002
  zoom: 1.4
checks: 20
