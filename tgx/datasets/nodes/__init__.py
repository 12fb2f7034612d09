"""Graphs with labelled nodes."""
