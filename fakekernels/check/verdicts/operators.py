"""The longer lists of operators in the table of exemptions.

A name is spelt as for a rule: "relu", "sort.stable" or "mkldnn::_linear_pointwise". Without an overload, it covers all.
"""

from __future__ import annotations

from collections.abc import Collection


def covers(names: Collection[str], op: str) -> bool:
    spelt = op.replace(".", "::", 1).removeprefix("aten::")
    return spelt in names or spelt.rpartition(".")[0] in names


# fmt: off
_PRIVATE_QUANTISING = (
    "_fake_quantize_learnable_per_channel_affine", "_fake_quantize_learnable_per_channel_affine_backward",
    "_fake_quantize_learnable_per_tensor_affine", "_fake_quantize_learnable_per_tensor_affine_backward",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", "_fused_moving_avg_obs_fq_helper",
    "_fused_moving_avg_obs_fq_helper_functional",
)
FAKE_QUANTISING = (
    "fake_quantize_per_channel_affine_cachemask", "fake_quantize_per_tensor_affine_cachemask",
    *_PRIVATE_QUANTISING,
)

TRUSTING = (
    *_PRIVATE_QUANTISING,
    # Normalisation
    "_batch_norm_no_update", "_batch_norm_with_update", "_batch_norm_with_update_functional",
    "_native_batch_norm_legit", "_native_batch_norm_legit_functional", "_native_batch_norm_legit_no_training",
    "batch_norm_backward", "batch_norm_update_stats", "native_batch_norm", "native_batch_norm_backward",
    "native_group_norm_backward", "native_layer_norm_backward", "_weight_norm_interface",
    "_weight_norm_interface_backward",
    # Pooling
    "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward", "avg_pool2d_backward", "avg_pool3d_backward",
    "fractional_max_pool2d", "fractional_max_pool2d_backward", "fractional_max_pool3d",
    "fractional_max_pool3d_backward", "max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward",
    # Resampling and padding
    "_upsample_bicubic2d_aa_backward", "_upsample_bilinear2d_aa_backward", "_upsample_lanczos2d_aa_backward",
    "_upsample_nearest_exact1d_backward", "_upsample_nearest_exact2d_backward", "_upsample_nearest_exact3d_backward",
    "upsample_bicubic2d_backward", "upsample_bilinear2d_backward", "upsample_linear1d_backward",
    "upsample_nearest1d_backward", "upsample_nearest2d_backward", "upsample_nearest3d_backward", "upsample_trilinear3d",
    "upsample_trilinear3d_backward", "grid_sampler_2d_backward", "grid_sampler_3d_backward",
    "reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward", "replication_pad1d_backward",
    "replication_pad2d_backward", "replication_pad3d_backward",
    # Losses and distances
    "_ctc_loss_backward", "binary_cross_entropy", "binary_cross_entropy_backward", "binary_cross_entropy_with_logits",
    "huber_loss_backward", "mse_loss_backward", "multi_margin_loss_backward", "multilabel_margin_loss_backward",
    "nll_loss2d_backward", "nll_loss_backward", "smooth_l1_loss_backward", "soft_margin_loss_backward",
    "_cdist_backward", "_pdist_backward",
    # Attention and activations
    "_masked_softmax", "_masked_softmax_backward", "_log_softmax_backward_data", "_softmax_backward_data",
    "_native_multi_head_attention", "_scaled_dot_product_flash_attention_for_cpu_backward",
    "_transform_bias_rescale_qkv", "_transformer_encoder_layer_fwd", "gelu_backward", "glu_backward",
    "glu_backward_jvp",
    # Other layers
    "convolution_backward", "_slow_conv2d_backward", "mkldnn_rnn_layer_backward", "_trilinear",
    "embedding_dense_backward", "_embedding_bag_backward", "_embedding_bag_dense_backward",
    "_embedding_bag_per_sample_weights_backward",
    # Slices and segments
    "diagonal_backward", "select_backward", "slice_backward", "unfold_backward", "segment_reduce",
    "_segment_reduce_backward",
    # On CUDA only
    "_cudnn_attention_backward", "_cudnn_rnn_backward", "_efficient_attention_backward", "_flash_attention_backward",
    "_fused_rms_norm_backward", "_scaled_dot_product_cudnn_attention_backward",
    "_scaled_dot_product_efficient_attention_backward", "_scaled_dot_product_flash_attention_backward",
    "_thnn_fused_gru_cell_backward", "_thnn_fused_lstm_cell_backward_impl", "batch_norm_backward_elemt",
    "batch_norm_backward_reduce", "batch_norm_elemt", "batch_norm_gather_stats", "batch_norm_gather_stats_with_counts",
    "batch_norm_stats", "cudnn_affine_grid_generator_backward", "cudnn_batch_norm", "cudnn_batch_norm_backward",
    "cudnn_grid_sampler_backward", "_conv_depthwise2d", "conv_depthwise3d",
)

CHECKED_BY_CUDNN = (
    "_cudnn_rnn", "_cudnn_rnn_backward", "cudnn_convolution", "cudnn_convolution_add_relu", "cudnn_convolution_relu",
    "cudnn_convolution_transpose",
)

ENCODING_SIZES = (
    # Packed weights and workspaces
    "_convert_weight_to_int4pack", "_convert_weight_to_int4pack_for_cpu", "_weight_int4pack_mm",
    "_weight_int4pack_mm_for_cpu", "_dyn_quant_matmul_4bit", "_dyn_quant_pack_4bit_weight", "mkl::_mkl_linear",
    "mkldnn::_convolution_pointwise", "mkldnn::_convolution_pointwise_", "mkldnn::_convolution_transpose_pointwise",
    "mkldnn::_linear_pointwise", "mkldnn_rnn_layer", "mkldnn_rnn_layer_backward",
    # Optimisers
    "_fused_adagrad", "_fused_adagrad_", "_fused_adam", "_fused_adam_", "_fused_adamw", "_fused_adamw_", "_fused_sgd",
    "_fused_sgd_",
    # Convolutions
    "_slow_conv2d_backward", "_slow_conv2d_forward", "slow_conv3d_forward", "slow_conv_dilated2d",
    "slow_conv_dilated3d", "slow_conv_transpose2d", "slow_conv_transpose3d",
    # Derivatives
    "_cdist_backward", "_embedding_bag_backward", "_embedding_bag_dense_backward",
    "_embedding_bag_per_sample_weights_backward", "_fake_quantize_learnable_per_channel_affine_backward",
    "_fake_quantize_learnable_per_tensor_affine_backward", "adaptive_avg_pool3d_backward.grad_input",
    "adaptive_max_pool3d_backward.grad_input", "avg_pool3d_backward.grad_input",
    "fractional_max_pool3d_backward.grad_input", "glu_backward_jvp", "glu_jvp", "unfold_backward",
    # Helpers
    "_compute_linear_combination", "_cummax_helper", "_cummin_helper", "_reshape_alias", "_reshape_alias_copy",
)

UNINITIALISED = (
    "empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided", "resize", "resize_",
    "resize_as", "resize_as_", "_resize_output", "_resize_output_", "_convert_weight_to_int4pack",
    "_convert_weight_to_int4pack_for_cpu", "_dyn_quant_pack_4bit_weight", "_ctc_loss", "_cudnn_ctc_loss",
    "miopen_ctc_loss", "log_sigmoid_forward", "mkldnn_rnn_layer",
)

# Tagged as random for the sake of dropout, which is usually off. Their values are compared.
ATTENTION = (
    "_cudnn_attention_backward", "_cudnn_attention_forward", "_efficient_attention_forward", "_flash_attention_forward",
    "_scaled_dot_product_attention_math_for_mps", "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_cudnn_attention_backward", "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_efficient_attention_backward", "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_fused_attention_overrideable",
)
# fmt: on
