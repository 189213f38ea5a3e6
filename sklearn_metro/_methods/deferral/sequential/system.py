"""The fitted parts of a system that asks in turn, put together."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ...._inputs.experts import MISSING, check_expert_confidences
from ....decoding._routing import Actions, Gains
from ....models._class_calibration import ClassCalibration
from ..experts import Experts, Opinions
from ..features import FeatureReader, in_blocks
from ..first_stage import FirstStage, calibrated, mean_scores
from ..pooling import Table
from ..skills import Cases
from .answers import Answers, warn_of_another_scale
from .policy import Policy, Replay


class PolicyInputs(NamedTuple):
    """How probabilities, features and confidences become what the policy reads."""

    calibration: ClassCalibration
    #: The linear models of the experts' specialities, if the features tell any.
    speciality_models: list[Any]
    edges: Table
    #: Each expert's least and greatest confidence in ``fit``; NaN if there was none.
    ranges: Table


class SequentialSystem(NamedTuple):
    """Everything that turns checked rows into consultations and decisions."""

    stage: FirstStage
    experts: Experts
    reader: FeatureReader
    inputs: PolicyInputs
    policy: Policy

    def cases(self, X: Any, device: torch.device) -> Cases:
        """Return what is known of checked rows before anyone is asked."""
        members, n_experts = self.inputs.speciality_models, len(self.experts.names)

        def of_block(X: Any, _: slice) -> Cases:
            probabilities = self.stage.predict(X, device).probabilities
            specialities = np.zeros((len(probabilities), n_experts))
            if members:
                specialities = mean_scores(members, self.reader(X), n_experts, device)
            return Cases(
                calibrated(self.inputs.calibration, probabilities), specialities
            )

        return Cases(*in_blocks(of_block, X))

    def with_confidences(self, opinions: Opinions, given: Any) -> Opinions:
        """Add the confidences of new rows, which must come if ``fit`` had some."""
        confidences = check_expert_confidences(
            given, len(opinions.answers), self.experts.names
        )
        if not self.inputs.edges.size and not np.isnan(confidences).all():
            raise ValueError(
                "expert_confidences was given, but fit saw none. Pass some to fit too, or "
                "leave them out here."
            )
        had_some = ~np.isnan(self.inputs.ranges[0])
        if given is None and (opinions.answers[:, had_some] != MISSING).any():
            raise ValueError(
                "This estimator was fitted with expert_confidences, but none arrived. "
                "Pass them with the answers, with NaN where there is none; a frozen "
                "model's is its largest probability. Searches and cross-validation need "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        warn_of_another_scale(confidences, self.inputs.ranges, self.experts.names)
        return opinions._replace(confidences=confidences)

    def answers(self, opinions: Opinions) -> Answers:
        """Return the opinions that are at hand, with their confidences in bins."""
        return Answers.binned(opinions.answers, opinions.confidences, self.inputs.edges)

    def replay(
        self, cases: Cases, raw: Any, opinions: Opinions, price: float
    ) -> Replay:
        """Go through a log. Model experts get ``raw``, and add to the ``opinions``."""

        def consult(gains: Gains) -> tuple[Actions, Answers]:
            actions = self.experts.consult(gains, opinions, raw, self.stage.classes)
            return actions, self.answers(opinions)

        return self.policy.replay(cases, consult, price)
