# Fine-tune the shipped ear model on your own plants:
#   fieldpheno ears train configs/ears_finetune.yaml --data DATA -o my-model
start_from: wheat
up: z
labels:
  # The class field and the ear class, unless they are `label` and 1.
  field:
  ear:
  # The ear instance ID field. Without it, touching ears are labeled as one instance.
  instances:
# The fraction of simulated plants per batch. They prevent catastrophic forgetting on a small dataset.
simulated_share: 0.3
schedule:
  steps: 600
  batch: 4
  learning_rate: 0.001
