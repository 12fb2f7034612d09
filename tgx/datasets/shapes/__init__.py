"""Registered shapes."""
