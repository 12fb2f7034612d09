"""Node classifiers and their job."""

from typing import Any


def model_from_version_1(config: dict[str, Any], state: dict[str, Any]) -> None:
    pass


def checkpoint_from_version_1(job: dict[str, Any], state: dict[str, Any]) -> None:
    pass
