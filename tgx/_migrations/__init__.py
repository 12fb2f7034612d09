"""Everything that brings a release's files up to date, with one module for each family.

The functions here change plain dictionaries in place: a model file's configuration and tensors, a
checkpoint's job and state, or a pickled object's attributes. The rest of tgx knows only today's forms.
"""

from typing import Any

from tgx._migrations import fields, nodes, shapes


def upgrade_model(version: int, name: str, config: dict[str, Any], state: dict[str, Any]) -> None:
    if version == 1:
        {"mnn": fields, "matcher": shapes}.get(name, nodes).model_from_version_1(config, state)


def upgrade_checkpoint(version: int, job: dict[str, Any], state: dict[str, Any]) -> None:
    if version == 1:
        family = fields if "problem" in job else shapes if "design" in job else nodes
        family.checkpoint_from_version_1(job, state)
