"""An encoder for fedwear, in ordinary PyTorch. It imports nothing of fedwear's.

pip install ./examples/own_encoder
fedwear simulate --set model.encoder=conv_gru --set model.features=none
"""

import torch
from torch import Tensor, nn


class ConvGRU(nn.Module):
    """Maps (batch, channels, time) to (batch, 96), for windows of any length.

    GroupNorm stands where BatchNorm would, since a window's embedding may not depend on its batch.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for filters in 32, 48, 64:
            convolution = nn.Conv1d(channels, filters, 7, stride=3, padding=3)
            layers += [convolution, nn.GroupNorm(4, filters), nn.GELU()]
            channels = filters
        self.convolutions = nn.Sequential(*layers)
        self.gru = nn.GRU(channels, 32, batch_first=True)

    def forward(self, windows: Tensor) -> Tensor:
        steps = self.convolutions(windows).transpose(1, 2)
        states, _ = self.gru(steps)
        return torch.cat([steps.mean(1), states.mean(1)], 1)
