# The published critic. training.hidden and training.leaky_slope shape it.
_target_: mi_lightning.estimators.published.networks.ConcatCritic
