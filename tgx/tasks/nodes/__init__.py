"""Classifying nodes."""
