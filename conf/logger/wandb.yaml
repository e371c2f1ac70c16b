# The default: offline, unless the environment says otherwise.
_target_: pytorch_lightning.loggers.WandbLogger
mode: ${oc.env:WANDB_MODE,offline}
project: ${oc.env:WANDB_PROJECT,mi-lightning}
entity: ${oc.env:WANDB_ENTITY,null}
