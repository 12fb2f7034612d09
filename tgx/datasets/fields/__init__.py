"""Pairs of fields."""
