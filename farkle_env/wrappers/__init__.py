"""Gymnasium wrappers for action masks and exact values, each with a vector version."""

from farkle_env.wrappers.exact_info import ExactInfo, VectorExactInfo
from farkle_env.wrappers.mask_in_observation import MaskInObservation, VectorMaskInObservation

__all__ = ["ExactInfo", "MaskInObservation", "VectorExactInfo", "VectorMaskInObservation"]
