# GTNet with the best loss weights that Reena et al. report for it. ears_paper.yaml documents the settings.
card:
  network: gtnet
  points: 2048
schedule:
  steps: 7500
  batch: 8
  optimiser: sgd
  learning_rate: 0.001
  decay_power: 0
  weight_decay: 0.0001
weighting:
  feature_weight: 1.5
  uncertainty_weight: 1
label_smoothing: 0.2
checks: 30
