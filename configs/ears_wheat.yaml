# The shipped ear model `wheat`, trained on simulated plants only:
#   fieldpheno ears train configs/ears_wheat.yaml -o wheat-model
simulated_share: 1
card:
  network: pyramid
schedule:
  steps: 5400
  batch: 3
  learning_rate: 0.005
checks: 6
