"""From scores to decisions."""

from ._block_ascent import block_coordinate_ascent
from ._example_f import general_f_maximizer
from ._madow import madow_sample
from ._route import route
from ._through import predict_through
from ._viterbi import viterbi
from ._weighted_top_k import weighted_top_k

__all__ = [
    "block_coordinate_ascent",
    "general_f_maximizer",
    "madow_sample",
    "predict_through",
    "route",
    "viterbi",
    "weighted_top_k",
]
