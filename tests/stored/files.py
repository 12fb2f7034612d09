"""Loose files of format version 1, beside the archive. Never write them again."""

from pathlib import Path

MODELS_1 = Path(__file__).with_name("models_version1")
CHECKPOINTS_1 = Path(__file__).with_name("checkpoints_version1")
