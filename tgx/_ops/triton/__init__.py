"""The GPU path. Its modules import Triton, so the dispatch loads them only on first use."""
