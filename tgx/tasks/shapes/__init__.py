"""Matching shapes."""
