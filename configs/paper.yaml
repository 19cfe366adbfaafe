# The published method of Weyler et al. (WACV 2022):
#   fieldpheno train configs/paper.yaml --data DATA -o paper-model
crop: sugar beet
card:
  architecture: erfnet
  sight_px: 512
  # The paper's ablations disable either or both of these.
  full_covariance: true
  offsets: true
  thresholds:
    leaf_seed: 0.9
    plant_seed: 0.9
    min_leaf_px: 33
    min_plant_px: 65
    stand_weight: 0
    adopt_leftovers: false
schedule:
  # The same pixel count as the paper's 512 epochs over 790 images of 1024x512.
  steps: 202000
  batch: 4
  crop_px: 512
  optimiser: adam
  learning_rate: 0.001
  decay_power: 0.9
  loss:
    lovasz: 1
    variance: 10
    # Equivalent to the paper's weight of 10 on plant pixels, which are about 5% of an image.
    seed: 0.5
    soil_seed: 2
    offset: 0
    sigma: 0
checks: 50
