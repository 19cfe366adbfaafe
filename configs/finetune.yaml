# Fine-tune a shipped model on your field or crop:
#   fieldpheno train configs/finetune.yaml --data ortho.gpkg -o my-model
# crop: sugar beet      # By default, that of the corrected result. Only sugar beet gets growth stages.
# hold_out: plant03_*   # A glob pattern for the validation images. By default, the last seventh.
schedule:
  steps: 4000
  batch: 4
  crop_px: 256
  learning_rate: 0.003
  camera: 0.6
