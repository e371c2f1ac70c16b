defaults:
  - wandb

mode: online
