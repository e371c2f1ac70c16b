# Every setting and its default is in mi_lightning/pipeline/config.py.
defaults:
  - schema
  - _self_
  - pair: source_filter
  - datasets: synthetic
  - features: default
  - protocol: calibrated
  - estimator: calibrated
  - critic: concat
  - trainer: default
  - callbacks: default
  - logger: wandb
  - override hydra/job_logging: stdout

hydra:
  job:
    name: mi-lightning
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}_sweep
  # A job writes .hydra/ itself, once it has checked its directory.
  output_subdir: null
  callbacks:
    sweep:
      _target_: mi_lightning.cli.callbacks.SweepCallback
  # Hydra would otherwise print every library's INFO lines.
  job_logging:
    root:
      level: WARNING
  hydra_logging:
    root:
      level: WARNING
  help:
    header: |
      How much information do two variables of speech share?

        mi-lightning                                      synthetic voices
        mi-lightning pair=source_filter datasets=ravdess data_root=DIRECTORY
        mi-lightning datasets=manifest path=clips.csv pair.x=source pair.y=label:diagnosis
        mi-lightning task=rank datasets=manifest path=clips.csv pair.x=source pair.y=age
        mi-lightning -m +experiment=study                 the whole study
    footer: |
      The reference is docs/settings.md. See also mi-lightning-data and mi-lightning-report.
