"""The layers of neural networks."""

from topi.nn.activations import (
    dropout,
    dropout_raw,
    gelu,
    leaky_relu,
    log_softmax,
    prelu,
    relu,
    silu,
    softmax,
)
from topi.nn.adaptive_pools import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    global_avg_pool1d,
    global_avg_pool2d,
    global_avg_pool3d,
    global_max_pool1d,
    global_max_pool2d,
    global_max_pool3d,
)
from topi.nn.columns import col2im
from topi.nn.convolutions import (
    contrib_conv2d_nchwc,
    contrib_depthwise_conv2d_nchwc,
    conv1d,
    conv2d,
    conv3d,
)
from topi.nn.linear import (
    batch_flatten,
    batch_matmul,
    bias_add,
    dense,
    scaled_dot_product_attention,
)
from topi.nn.normalization import batch_norm, group_norm, l2_normalize, layer_norm, lrn, rms_norm
from topi.nn.packed import contrib_dense_pack, contrib_dense_weight_pack
from topi.nn.padding import dilate, pad
from topi.nn.quantization import dequantize, pack_bits, quantize, unpack_bits
from topi.nn.recurrence import recurrent
from topi.nn.resampling import upsampling, upsampling3d
from topi.nn.sliding_pools import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from topi.nn.transposed import conv1d_transpose, conv2d_transpose, conv3d_transpose
from topi.nn.unpooling import max_pool_indices, max_unpool
from topi.nn.winograd import (
    contrib_conv2d_winograd_weight_transform,
    contrib_conv2d_winograd_without_weight_transform,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_flatten",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "col2im",
    "contrib_conv2d_nchwc",
    "contrib_conv2d_winograd_weight_transform",
    "contrib_conv2d_winograd_without_weight_transform",
    "contrib_dense_pack",
    "contrib_dense_weight_pack",
    "contrib_depthwise_conv2d_nchwc",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "dense",
    "dequantize",
    "dilate",
    "dropout",
    "dropout_raw",
    "gelu",
    "global_avg_pool1d",
    "global_avg_pool2d",
    "global_avg_pool3d",
    "global_max_pool1d",
    "global_max_pool2d",
    "global_max_pool3d",
    "group_norm",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "lrn",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_indices",
    "max_unpool",
    "pack_bits",
    "pad",
    "prelu",
    "quantize",
    "recurrent",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
    "unpack_bits",
    "upsampling",
    "upsampling3d",
]
