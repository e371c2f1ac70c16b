"""Losses that lower or raise the mutual information of two variables during training."""

from mi_lightning.losses.club import CLUBLoss
from mi_lightning.losses.lower_bounds import InfoNCELoss, MINELoss

__all__ = ["CLUBLoss", "InfoNCELoss", "MINELoss"]
