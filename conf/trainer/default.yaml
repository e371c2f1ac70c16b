# trainer.NAME=VALUE sets any argument of the Trainer.
_target_: pytorch_lightning.Trainer
