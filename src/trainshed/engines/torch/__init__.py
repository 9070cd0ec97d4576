"""The PyTorch loop: a transformers encoder over replicas and pipeline stages."""
