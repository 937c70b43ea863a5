"""Calls an extension as the package's own Python does."""

import torch


def causal_conv1d(module, x, w, bias, silu, channels_last):
    if channels_last:
        x = x.transpose(1, 2).contiguous().transpose(1, 2)
    y = torch.empty_like(x)
    module.causal_conv1d_fwd(x, w, bias, None, None, y, None, silu)
    return y
