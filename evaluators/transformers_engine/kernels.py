"""Which of CUDA's kernels the model runs on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def inference() -> Iterator[None]:
    """Inference mode, without two of PyTorch's defaults for cuDNN. The caller's settings come back afterwards.

    Its float32 convolutions round to TF32, which moves a pictured prompt's scores by more than float32's
    tolerance. Its attention builds a plan for each new shape, and nearly every pass here has one.
    """
    cuda, convolutions = torch.backends.cuda, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precision, attention = convolutions.fp32_precision, cuda.cudnn_sdp_enabled()
    convolutions.fp32_precision = "ieee"
    cuda.enable_cudnn_sdp(False)
    try:
        with torch.inference_mode():
            yield
    finally:
        convolutions.fp32_precision = precision
        cuda.enable_cudnn_sdp(attention)
