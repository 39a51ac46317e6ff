"""Which CUDA builds run on which GPUs. The public API is listed in docs/api.md."""

__version__ = "0.2.0"
