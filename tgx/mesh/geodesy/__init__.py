"""Shortest paths along a surface."""
