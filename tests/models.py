"""Small models with random weights, each with an input. The benchmarks time them too."""

import torch
import torch.nn.functional as F
from torch import nn


class FNet(nn.Module):
    def __init__(self):
        from transformers import FNetConfig, FNetModel

        super().__init__()
        config = FNetConfig(
            vocab_size=50, hidden_size=16, num_hidden_layers=1, intermediate_size=24, hidden_dropout_prob=0.0
        )
        self.model = FNetModel(config, add_pooling_layer=False)

    def forward(self, tokens):
        return self.model(tokens)[0]


class FourierOperator(nn.Module):
    MODES = 3

    def __init__(self):
        super().__init__()
        self.lift, self.bypass = nn.Linear(2, 6), nn.Conv2d(6, 6, 1)
        self.weight = nn.Parameter(torch.randn(6, 6, self.MODES, self.MODES, 2) / 6)

    def forward(self, x):
        x = self.lift(x).permute(0, 3, 1, 2)
        low = torch.fft.rfft2(x)[:, :, : self.MODES, : self.MODES]
        mixed = torch.einsum("bixy,ioxy->boxy", low, torch.view_as_complex(self.weight))
        return F.gelu(torch.fft.irfft2(mixed, s=x.shape[2:]) + self.bypass(x))


class Spectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(16))
        self.mix, self.norm = nn.Linear(9, 6), nn.BatchNorm1d(6)

    def forward(self, signal):
        power = torch.view_as_real(torch.stft(signal, 16, 8, window=self.window, return_complex=True)).square().sum(3)
        features = self.mix(power.log1p().transpose(1, 2))
        return self.norm(features.transpose(1, 2)).view(signal.shape[0], -1)


class Preconditioner(nn.Module):
    """One step of an optimiser that whitens a gradient with eigh and orthogonalises it with svd."""

    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(0.1))

    def forward(self, gradient):
        values, vectors = torch.linalg.eigh(gradient.mT @ gradient)
        whitened = gradient @ (vectors * (values + 1).pow(-0.25)) @ vectors.mT
        left, _, right = torch.linalg.svd(whitened, full_matrices=False)
        return gradient - self.rate * (left @ right)


def padded_network():
    layers = (nn.Conv2d(inputs, 4, 3, padding=1, padding_mode="replicate") for inputs in (3, 4))
    module = nn.Sequential(next(layers), nn.Tanh(), next(layers)).to(memory_format=torch.channels_last)
    return module, torch.randn(2, 3, 7, 9).contiguous(memory_format=torch.channels_last)


MODELS = {
    "fnet": lambda: (FNet(), torch.randint(50, (3, 7))),
    "fourier operator": lambda: (FourierOperator(), torch.randn(4, 8, 10, 2)),
    "stft network": lambda: (Spectrogram(), torch.randn(3, 80)),
    "replicate padding": padded_network,
    "svd optimiser": lambda: (Preconditioner(), torch.randn(7, 4)),
}


def train_step(module, x):
    """The output, and the gradients of the parameters and of a floating input."""
    x = x.detach().requires_grad_(x.is_floating_point())
    output = module(x)
    sources = [each for each in (x, *module.parameters()) if each.requires_grad]
    return output, torch.autograd.grad(output.sin().sum(), sources)
