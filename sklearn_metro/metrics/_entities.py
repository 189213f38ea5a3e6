"""Measure the entities that a tagger finds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs.folds import Rows
from .._inputs.labels import distinct_labels
from .._inputs.schemes import Scheme, sequence_of
from .._inputs.sequences import check_sequences, check_tags, encode_tags
from .._inputs.weights import check_sample_weight
from ._scorer_base import Scorer


def entity_counts(
    scheme: Scheme, true: Rows, predicted: Rows, lengths: Rows
) -> NDArray[np.intp]:
    """Count each sequence's entities in three columns: found, false and missed."""
    first, last = scheme.entities(true, lengths)
    guessed_first, guessed_last = scheme.entities(predicted, lengths)
    ends = np.full(len(true), -1)
    ends[guessed_first] = guessed_last
    is_same = scheme.types[true[first]] == scheme.types[predicted[first]]
    found, guessed, wanted = (
        np.bincount(sequence_of(tokens, lengths), minlength=len(lengths))
        for tokens in (first[is_same & (ends[first] == last)], guessed_first, first)
    )
    return np.column_stack([found, guessed - found, wanted - found])


def f1_of(counts: NDArray[Any]) -> float:
    """Return the F1 of the found, the false and the missed; 0 if there are none."""
    found, false, missed = counts
    return float(2 * found / (2 * found + false + missed)) if found else 0.0


def entity_f1(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """Return the F1 of the entities in two lists of sequences of tags."""
    sequences, lengths = check_sequences(y_pred, "The prediction")
    weight = check_sample_weight(sample_weight, len(lengths))
    true, predicted = check_tags(y_true, lengths), check_tags(sequences, lengths)
    counted = (weight > 0).repeat(lengths)
    true, predicted = true[counted], predicted[counted]
    classes = distinct_labels(true, predicted)
    codes = encode_tags(true, classes), encode_tags(predicted, classes)
    counts = entity_counts(Scheme.of(classes), *codes, lengths * (weight > 0))
    return f1_of(weight @ counts)


class EntityScorer(Scorer):
    """A scorer of ragged predictions, which takes the weights of the sequences."""

    def __init__(self) -> None:
        super().__init__(entity_f1, sign=1, kwargs={})
        self._request({"sample_weight": True})

    def __repr__(self) -> str:
        return "entity_f1_scorer()"

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any
    ) -> float:
        return entity_f1(y_true, estimator.predict(X), **kwargs)


def entity_f1_scorer() -> EntityScorer:
    """Make a scorer of the F1 of entities, for any tagger of sequences.

    The tags must be in the BIO or the BIOES scheme. An entity is found if its first
    token, its last token and its type are all right, and the entities of all types and
    sequences are counted together. The value is that of seqeval's ``f1_score`` with its
    defaults, and of the CoNLL evaluation: an "I-" tag that continues no entity begins
    one, and the score is 0 if there are no entities.

    The scorer takes ``sample_weight``, which goes to each entity of a sequence, and
    requests it under metadata routing.

    Returns
    -------
    callable
        ``scorer(estimator, X, y_true, sample_weight=None)``, which can be pickled.

    Examples
    --------
    >>> from sklearn_metro import SequenceTagger
    >>> from sklearn_metro.metrics import entity_f1_scorer
    >>> X = [[{"word": word} for word in "Ada Lovelace left London".split()]]
    >>> tagger = SequenceTagger().fit(X, [["B-PER", "I-PER", "O", "B-LOC"]])
    >>> entity_f1_scorer()(tagger, X, [["B-PER", "O", "O", "B-LOC"]])
    0.5
    """
    return EntityScorer()._made_by(entity_f1_scorer)
