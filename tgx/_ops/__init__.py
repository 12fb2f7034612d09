"""Kernels on plain tensors, each with a torch reference, a tuned CPU path and a Triton path."""
