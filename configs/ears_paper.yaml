# The published method of Reena et al. (VISAPP 2025):
#   fieldpheno ears train configs/ears_paper.yaml --data DATA -o paper-model
card:
  # pointnet is PointNet++ with gradient attention. The paper's other network is gtnet.
  network: pointnet
  points: 2048
schedule:
  # The paper trains for 150 epochs, which is 150 * plants / batch steps. This is for 400 plants.
  steps: 7500
  batch: 8
  optimiser: sgd
  learning_rate: 0.001
  decay_power: 0
  weight_decay: 0.0001
# Remove this section for plain cross-entropy.
weighting:
  # The paper's pairs of alpha (feature) and beta (uncertainty):
  #   1.25 and 0.75   best for pointnet
  #   1.5  and 1      best for gtnet
  #   1    and 1      ablation
  #   1.4  and 0.9    ablation
  feature_weight: 1.25
  uncertainty_weight: 0.75
  # Or ear_share, or ear_height.
  feature: ear_count
  passes: 5
  # The authors' code uses max.
  scaling: min_max
# As in the authors' weighted loss. Keep it constant when you compare losses.
label_smoothing: 0.2
checks: 30
