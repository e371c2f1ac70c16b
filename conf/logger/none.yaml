defaults:
  - wandb

mode: none
