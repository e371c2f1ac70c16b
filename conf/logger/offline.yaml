defaults:
  - wandb

mode: offline
