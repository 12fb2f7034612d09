"""PyG transforms."""

from tgx.transforms.lambda_max import LaplacianLambdaMax

__all__ = ["LaplacianLambdaMax"]
