"""The calls and models that are timed. It does not import fakekernels: the caller decides that."""

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

aten = torch.ops.aten
ALL = [True, True, True]


def new_mode():
    return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)


def fake(mode, tensor, symbolic_dims=()):
    sizes = [DimDynamic.DUCK if dim in symbolic_dims else DimDynamic.STATIC for dim in range(tensor.ndim)]
    context = StatelessSymbolicContext(dynamic_sizes=sizes)
    return mode.from_tensor(tensor, source=ConstantSource(f"x{id(tensor)}"), symbolic_context=context)


def calls(mode, symbolic):
    """Name -> (operator, arguments). Batch, sequence and spatial sizes are the symbolic ones."""

    def make(*sizes, dims=(), dtype=torch.float32):
        return fake(mode, torch.empty(sizes, dtype=dtype), dims if symbolic else ())

    tokens, statistic = make(3, 17, 64, dims=(0, 1)), make(3, 17, 1, dims=(0, 1))
    image, channel = make(3, 8, 13, 11, dims=(0, 2, 3)), make(8)
    rows, width, weight, square = make(51, 64, dims=(0,)), make(64), make(8, 8, 3, 3), make(64, 64)
    batch, length, _ = tokens.shape
    area, window = image.shape[2] * image.shape[3], ([1, 1], [1, 1], [1, 1], False, [0, 0], 1)
    groups = make(3, 2, dims=(0,))
    return {
        "batch_norm": (aten._native_batch_norm_legit.default, (image, *[channel] * 4, True, 0.1, 1e-5)),
        "batch_norm_backward": (
            aten.native_batch_norm_backward.default,
            (image, image, *[channel] * 5, True, 1e-5, ALL),
        ),
        "layer_norm": (aten.native_layer_norm.default, (tokens, [64], width, width, 1e-5)),
        "layer_norm_backward": (
            aten.native_layer_norm_backward.default,
            (tokens, tokens, [64], statistic, statistic, width, width, ALL),
        ),
        "group_norm": (aten.native_group_norm.default, (image, channel, channel, batch, 8, area, 2, 1e-5)),
        "group_norm_backward": (
            aten.native_group_norm_backward.default,
            (image, image, groups, groups, channel, batch, 8, area, 2, ALL),
        ),
        "floor_divide": (aten.floor_divide.default, (tokens, tokens)),
        "view": (aten.view.default, (tokens, [batch, length, -1, 16])),
        "_unsafe_view": (aten._unsafe_view.default, (tokens, [batch * length, 64])),
        "slice": (aten.slice.Tensor, (tokens, 2, 32, 64)),
        "t": (aten.t.default, (rows,)),
        "transpose": (aten.transpose.int, (tokens, 1, 2)),
        "permute": (aten.permute.default, (tokens, [2, 0, 1])),
        "expand": (aten.expand.default, (statistic, [batch, length, 64])),
        "unsqueeze": (aten.unsqueeze.default, (tokens, 1)),
        "relu": (aten.relu.default, (image,)),
        "add": (aten.add.Tensor, (tokens, tokens)),
        "mul": (aten.mul.Tensor, (tokens, width)),
        "silu": (aten.silu.default, (tokens,)),
        "clone": (aten.clone.default, (tokens,)),
        "sum": (aten.sum.dim_IntList, (tokens, [2], True)),
        "softmax": (aten._softmax.default, (tokens, 2, False)),
        "mm": (aten.mm.default, (rows, square)),
        "addmm": (aten.addmm.default, (width, rows, square)),
        "convolution": (aten.convolution.default, (image, weight, channel, *window)),
        "convolution_backward": (aten.convolution_backward.default, (image, image, weight, [8], *window, ALL)),
        "max_pool2d": (aten.max_pool2d_with_indices.default, (image, [2, 2])),
        "_fft_r2c": (aten._fft_r2c.default, (tokens, [1], 0, True)),
        "_linalg_svd": (aten._linalg_svd.default, (tokens,)),
    }


class _FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


_WIDTHS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
_TEXT = _WIDTHS | {"vocab_size": 256, "use_cache": False}, (3, 17), (0, 1)
_DECODER = _TEXT[0] | {"num_key_value_heads": 2, "head_dim": 8}, *_TEXT[1:]
_IMAGE = (3, 3, 64, 96), (0, 2, 3)
_STAGES = {"depths": [1] * 4, "hidden_sizes": [16, 32, 32, 64]}
# By transformers' name: the settings, the input's sizes, and those that vary.
ARCHITECTURES = {
    "bert": _TEXT,
    "gpt2": ({"n_embd": 32, "n_head": 4, "n_layer": 2, "use_cache": False}, *_TEXT[1:]),
    "gemma2": _DECODER,
    "mixtral": _DECODER,
    "convnext": (_STAGES, *_IMAGE),
    "segformer": (_STAGES | {"num_attention_heads": [1, 2, 2, 4]}, *_IMAGE),
    "regnet": (_STAGES | {"groups_width": 8}, *_IMAGE),
    "vitdet": (_WIDTHS | {"patch_size": 8}, *_IMAGE),
    "wav2vec2": (_WIDTHS | {"conv_dim": [16] * 7, "mask_time_prob": 0.0}, (3, 4000), (0, 1)),
    "dac": ({"encoder_hidden_size": 8, "decoder_hidden_size": 32, "n_codebooks": 2}, (3, 1, 4096), (0, 2)),
}


def model(name):
    """A model with random weights, an input, and the dims of the input that vary."""
    import transformers

    torch.manual_seed(0)
    if name in ARCHITECTURES:
        settings, sizes, dims = ARCHITECTURES[name]
        net = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))
        x = torch.randint(256, sizes) if net.main_input_name == "input_ids" else torch.randn(sizes)
        return _FirstOutput(net).eval(), x, dims
    small = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
    tokens = torch.randint(256, (3, 17))
    if name.startswith("llama"):
        layers = int(name.removeprefix("llama-"))
        config = transformers.LlamaConfig(num_hidden_layers=layers, num_attention_heads=4, use_cache=False, **small)
        return _FirstOutput(transformers.LlamaModel(config)), tokens, (0, 1)
    if name == "bert-4":
        config = transformers.BertConfig(num_hidden_layers=4, num_attention_heads=4, **small)
        return _FirstOutput(transformers.BertModel(config)), tokens, (0, 1)
    if name == "fnet-4":
        return (
            _FirstOutput(transformers.FNetModel(transformers.FNetConfig(num_hidden_layers=4, **small))),
            tokens,
            (0, 1),
        )
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32, 64], depths=[2, 2, 2], layer_type="basic"
    )
    images = torch.randn(5, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    return _FirstOutput(transformers.ResNetModel(config)).to(memory_format=torch.channels_last), images, (0,)
