# Add your cluster's own, such as hydra.launcher.partition=NAME.
defaults:
  - submitit_slurm

cpus_per_task: 4
mem_gb: 8
timeout_min: 60
array_parallelism: 32
