"""Inference-only replacements for the convolutions that turn a waveform into frames.

They give the same values as transformers' layers, but ignore a batch's padding and run as matrix
products. Those need no change of memory layout, and no cuDNN plan for each new length. Inputs and
outputs have the shape (batch_size, channel_count, frame_count), with channels adjacent in memory.
"""

from typing import Any

import torch
from torch import nn


class MatmulConv(nn.Module):
    """A `Conv1d` without padding, as one matrix product for each tap of its kernel."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.stride, self.bias = conv.stride[0], conv.bias
        # The shape is (kernel_size, input_channel_count, output_channel_count).
        self.taps = conv.weight.detach().permute(2, 1, 0).contiguous()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        windows = values.mT.unfold(1, len(self.taps), self.stride)
        if values.shape[1] == 1:
            output = windows[:, :, 0] @ self.taps[:, 0]
        else:
            taps = self.taps[:, None].expand(-1, len(values), -1, -1)
            output = torch.bmm(windows[..., 0], taps[0])
            for index in range(1, len(taps)):
                output.baddbmm_(windows[..., index], taps[index])
        return (output if self.bias is None else output.add_(self.bias)).mT


class NormalizedConv(nn.Module):
    """The first convolution of a base model, with its normalization of each channel over time.

    No attention mask reaches that `GroupNorm`, so padding would change it. Here the statistics
    exclude the padding: set `sample_counts`, of shape (batch_size,), before each call. A channel
    with kernel w has the variance w' C w, where C is the covariance of the waveform's windows.
    """

    def __init__(self, conv: nn.Conv1d, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.stride, self.kernels, self.norm = conv.stride[0], conv.weight.detach()[:, 0].T, norm
        self.sample_counts = torch.empty(0)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        windows = values[:, 0].unfold(1, len(self.kernels), self.stride)
        counts = (self.sample_counts[:, None, None] - len(self.kernels)) // self.stride + 1
        mask = torch.arange(windows.shape[1], device=values.device)[:, None] < counts
        # Centering also cancels the convolution's bias.
        windows = (windows - (windows * mask).sum(dim=1, keepdim=True) / counts) * mask
        # A high-pass kernel cancels most of C, so this needs float64, which MPS lacks.
        device = "cpu" if values.is_mps else values.device
        precise, kernels = windows.to(device).double(), self.kernels.to(device).double()
        squares = (kernels * (precise.mT @ precise @ kernels)).sum(dim=1, keepdim=True)
        variances = squares.to(values.dtype).to(values.device) / counts
        scales = self.norm.weight * torch.rsqrt(variances + self.norm.eps)
        return torch.baddbmm(self.norm.bias, windows, self.kernels * scales).mT


class InPlaceGelu(nn.Module):
    """Saves allocating the largest activations of the model a second time."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.gelu_(values)


def replace_convolutions(network: Any) -> NormalizedConv | None:
    """Modify `network`, already on its device. Return its new first layer if that needs lengths."""
    normalized_conv = None
    for layer in network.feature_extractor.conv_layers:
        if isinstance(norm := getattr(layer, "layer_norm", None), nn.GroupNorm):
            layer.conv = normalized_conv = NormalizedConv(layer.conv, norm)
            layer.layer_norm = nn.Identity()
        else:
            layer.conv = MatmulConv(layer.conv)
        if network.config.feat_extract_activation == "gelu":
            layer.activation = InPlaceGelu()
    return normalized_conv
