"""Fast, exact graph convolutions for PyTorch Geometric."""

__version__ = "0.1.0"
