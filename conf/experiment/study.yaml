# @package _global_
# Run with -m. Any key given on the command line replaces its line below.
defaults:
  - override /hydra/launcher: joblib

# All five sets come from one pass over each file, whichever job meets it first.
keep: [source, filter, emotional, linguistic, pathological]

hydra:
  sweeper:
    params:
      datasets: glob(*_*_*)
      pair: source_filter,emotion_linguistic,emotion_pathology,linguistic_pathology,attribution,audit
      seed: 0,1,2
