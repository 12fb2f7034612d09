"""Shape matchers and their job."""

from typing import Any


def model_from_version_1(config: dict[str, Any], state: dict[str, Any]) -> None:
    config["experience"] = None


def checkpoint_from_version_1(job: dict[str, Any], state: dict[str, Any]) -> None:
    job |= {"copies_held_out": False, "plan": 2, "unlabelled": False}


def upgrade_matcher(attributes: dict[str, Any]) -> None:
    attributes.setdefault("experience", None)
