"""SequenceTagger."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._caller import isolated
from .._chain import best_chain
from .._compat import Interval, StrOptions
from .._fitting import progress
from .._inputs.cv import make_folds
from .._inputs.folds import Rows, slights_rows
from .._inputs.labels import distinct_labels
from .._inputs.seeds import RandomStateLike
from .._inputs.sequences import (
    Corpus,
    Sequences,
    check_sequences,
    check_tags,
    stack_tokens,
)
from .._inputs.token_features import holds_named_features, vectorize
from .._inputs.weights import check_sample_weight
from .._tensors import CPU, DeviceLike, take, to_numpy, to_tensor
from ..losses import LinearCore
from ..losses._names import loss_name
from ..models._base import Blend, Model
from ..models._blends import blend_scores
from ..models._objectives import Task
from ..models._resolve import resolve_model
from ..models._tagging._linear import fit_linear
from ..models._tagging._network import fit_networks
from ..models._tagging._objective import chain_loss
from ..models._values import sound_task
from ._base import SHARED_CONSTRAINTS, ModelEstimator, atomic_fit

# Up to this many tags the exact CRF is worth its few times the sampled loss's cost.
_MOST_CRF_TAGS = 200
# How many token scores are decoded at a time.
_BLOCK_SCORES = 2**20


class SequenceTagger(ModelEstimator):
    """A linear-chain tagger that stays quick to train with hundreds of tags.

    A chain of tags scores the sum of its tokens' scores, which the model gives, and of a
    learnt transition for each two tags in a row. Viterbi predicts the best chain. X and
    y are as sklearn-crfsuite takes them. Read more in the :ref:`guide <tagging>`.

    Parameters
    ----------
    estimator : LinearModel, MLPModel or TorchModel, default=None
        What scores a token from its features; None means
        :class:`~sklearn_metro.models.LinearModel`. That is trained here by Adagrad, with
        sparse updates: its ``max_iter`` counts epochs; it stops once three epochs have
        gained less than ``sqrt(tol)`` of the first one's loss; and ``alpha="auto"`` is
        0.01 over the number of tokens, without a search. A network's ``batch_size``
        counts sequences.
    loss : {"auto", "linear_core", "crf", "hinge"} or LinearCore, default="auto"
        "crf" is the likelihood of a conditional random field and "hinge" the loss of a
        structured SVM; for both, a token costs the square of the number of tags.
        "linear_core" compares each token's true tag with a few drawn ones, between its
        true neighbours (:func:`~sklearn_metro.losses.single_site_loss`). "auto" is "crf"
        for up to 200 tags, and "linear_core" beyond.
    n_negatives : int, default=12
        How many tags Linear-Core draws for a token in each epoch. If there are no more
        wrong tags than this, it takes them all.
    cv : int, float, splitter or iterable of (train, test), default=0.1
        The sequences on which a network stops early: a share to hold out once, a number
        of folds, or the folds themselves. The folds' networks are
        :ref:`averaged or refitted <refit>`. A linear model holds nothing out.
    device : str or torch.device, default=None
        Where to train and decode: None for the CPU, "cuda", "mps" or "auto".
    random_state : int or RandomState, default=None
        Seeds the batches, the draws, the folds and the networks. None is the seed 0.
    n_jobs : int, default=None
        How many networks are fitted at once.
    verbose : int, default=0
        If positive, print how long the fit took.

    Attributes
    ----------
    classes_ : ndarray of shape (n_tags,)
        The sorted tags of the sequences that have weight.
    loss_ : str
        The name of the loss in use.
    estimators_ : list
        The fitted models, whose mean scores the tokens: one linear model, or a network
        for each fold.
    estimator_ : model
        The fitted model, if there is just one.
    transitions_ : ndarray of shape (n_tags, n_tags)
        The score of the column's tag following the row's.
    vocabulary_ : dict or None
        The models' column for each name of a feature, such as ``"word:the"``; None if
        the tokens were rows of numbers.
    alpha_ : float
        A linear model's penalty, beside the mean loss of a token; NaN for a network.
    n_iter_ : int
        Number of epochs run.
    n_features_in_ : int
        Number of features of a token.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if the sequences were data frames with string names.

    See Also
    --------
    sklearn_metro.decoding.viterbi : The decoder, for scores from elsewhere.

    References
    ----------
    M. Mohri and Y. Zhong, arXiv:2604.27742v1, for the Linear-Core loss. Its structured
    form cannot learn transitions, so the single-site form is used; that is derived here,
    and has no consistency bound.

    Examples
    --------
    >>> from sklearn_metro import SequenceTagger
    >>> def features(text):
    ...     return [{"word": word} for word in text.split()]
    >>> X = [features("the dogs bark"), features("the bark falls"), features("cats run")]
    >>> y = [["DET", "NOUN", "VERB"], ["DET", "NOUN", "VERB"], ["NOUN", "VERB"]]
    >>> SequenceTagger().fit(X, y).predict([features("the seals bark")])[0]
    ['DET', 'NOUN', 'VERB']
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": False}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "loss": [StrOptions({"auto", "linear_core", "crf", "hinge"}), LinearCore],
        "n_negatives": [Interval(Integral, 1, None, closed="left")],
    }

    vocabulary_: dict[str, int] | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str | LinearCore = "auto",
        n_negatives: int = 12,
        cv: Any = 0.1,
        device: DeviceLike = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.n_negatives = n_negatives
        self.cv = cv
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the token scores and the transitions.

        Parameters
        ----------
        X : list of sequences
            Each is a list of feature dicts, or an array, frame or sparse matrix with a
            row for each token. A sequence may be empty.
        y : list of lists
            The tags of each sequence: strings or integers.
        sample_weight : array-like of shape (n_sequences,), default=None
            Non-negative weights, each of which goes to every token of its sequence.
        groups : array-like of shape (n_sequences,), default=None
            Group labels, for a ``cv`` that uses them.

        Returns
        -------
        self : object
            The fitted tagger. If fitting fails, it is left as it was.
        """
        model: Any = resolve_model(self.estimator)
        seed = self._seed
        if not model._can.chains:
            raise TypeError(
                "A tagger trains its token scores together with the transitions, which "
                f"{type(self.estimator).__name__} cannot do. estimator must be None, a "
                "LinearModel, an MLPModel, or a TorchModel for a module of your own."
            )
        device = self._check_model(model, sample_weight) or CPU
        corpus = self._corpus(X, y, sample_weight, model)
        folds = make_folds(
            self._cv, None, None, corpus.weight, groups=groups, seed=seed
        )
        chosen = self.loss
        if chosen == "auto":
            chosen = "crf" if corpus.n_tags <= _MOST_CRF_TAGS else "linear_core"
        self.loss_ = chosen if isinstance(chosen, str) else loss_name(chosen)
        loss = chain_loss(chosen, self.n_negatives, corpus)
        with progress.step("fit"):
            if model._can.linear:
                fitted = fit_linear(model, corpus, loss, seed=seed, device=device)
            else:
                refit = bool(self._refit(model)) and slights_rows(folds, corpus.weight)
                fitted = fit_networks(
                    model,
                    corpus,
                    loss,
                    folds,
                    seed=seed,
                    device=device,
                    n_jobs=self.n_jobs,
                    refit=refit,
                )
        self.estimators_, self.transitions_, self.alpha_, self.n_iter_ = fitted
        return self

    @isolated
    def predict(self, X: Any) -> NDArray[np.object_]:
        """Predict each sequence's best chain of tags.

        Parameters
        ----------
        X : list of sequences
            As in :meth:`fit`. Features that were not seen there are ignored.

        Returns
        -------
        ndarray of shape (n_sequences,)
            A list of tags for each sequence.
        """
        check_is_fitted(self, "transitions_")
        sequences, lengths = check_sequences(X, "X")
        tags = self._decode(sequences, lengths).tolist()
        lists = (
            tags[stop - length : stop]
            for stop, length in zip(lengths.cumsum(), lengths, strict=True)
        )
        return np.fromiter(lists, dtype=object, count=len(lengths))

    @isolated
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of tokens that are tagged correctly.

        Parameters
        ----------
        X : list of sequences
            As in :meth:`fit`.
        y : list of lists
            Their true tags. One that was not seen in :meth:`fit` counts as an error.
        sample_weight : array-like of shape (n_sequences,), default=None
            Non-negative weights, each of which goes to every token of its sequence.

        Returns
        -------
        float
            The token accuracy.
        """
        check_is_fitted(self, "transitions_")
        sequences, lengths = check_sequences(X, "X")
        weight = _check_weight(sample_weight, lengths).repeat(lengths)
        tags = check_tags(y, lengths)
        distinct_labels(tags, self.classes_)  # Refuses strings against numbers.
        return float(
            np.average(self._decode(sequences, lengths) == tags, weights=weight)
        )

    def _corpus(self, X: Any, y: Any, sample_weight: Any, model: Model) -> Corpus:
        """Check the training data; a sequence without weight becomes an empty one."""
        sequences, lengths = check_sequences(X, "X")
        weight = _check_weight(sample_weight, lengths)
        tags = check_tags(y, lengths)[(weight > 0).repeat(lengths)]
        classes = distinct_labels(tags)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one tag ({classes[0]!r}) among the sequences that have "
                "weight. Training needs two at least."
            )
        self.classes_ = np.array(classes)
        index = {tag: i for i, tag in enumerate(classes)}
        codes = np.array([index[tag] for tag in tags.tolist()], dtype=np.intp)
        kept: list[Any] = [
            s if w else [] for s, w in zip(sequences, weight, strict=True)
        ]
        tokens = self._tokens(kept, lengths * (weight > 0), clone(model), reset=True)
        task = sound_task(model, Task(tokens.X, weight.repeat(tokens.lengths)))
        return Corpus(tokens._replace(X=task.X), codes, len(classes), weight)

    def _tokens(
        self, sequences: list[Any], lengths: Rows, model: Model, *, reset: bool
    ) -> Sequences:
        """Return the checked rows of the tokens, of which there is at least one."""
        named = holds_named_features(sequences[np.flatnonzero(lengths)[0]])
        if reset:
            self.vocabulary_ = {} if named else None
        elif named != (self.vocabulary_ is not None):
            kinds = "rows of numbers", "feature dicts"
            raise ValueError(
                f"The tokens of X are {kinds[named]}, but the tagger was fitted on "
                f"{kinds[not named]}."
            )
        if self.vocabulary_ is None:
            X = stack_tokens(self, sequences, reset=reset)
        else:
            X = vectorize(sequences, self.vocabulary_, grow=reset)
        if reset:
            self.n_features_in_ = X.shape[1]
        return Sequences.of(model._check_features(model, X, reset=reset), lengths)

    def _decode(self, sequences: list[Any], lengths: Rows) -> NDArray[Any]:
        """Return the predicted tags of all tokens, one sequence after another."""
        if not lengths.any():
            return self.classes_[:0]
        members, n_tags = self.estimators_, len(self.classes_)
        tokens = self._tokens(sequences, lengths, members[0], reset=False)
        blend = Blend.mean(members, n_tags)
        device = self._prediction_device()
        transitions = to_tensor(self.transitions_, torch.float32, device)
        codes = np.empty(lengths.sum(), dtype=np.intp)
        for rows in tokens.batches(np.arange(len(lengths)), _BLOCK_SCORES // n_tags):
            layout = tokens.layout(rows, device)
            scores = blend_scores(blend, tokens.X[layout.tokens], "classes", device)
            best = scores.max(axis=1, keepdims=True)
            if not np.isfinite(best).all():
                raise ValueError(
                    "The model gave infinite scores. Check X for values far outside those "
                    "of training."
                )
            padded = layout.pad(to_tensor(scores - best, torch.float32, device))
            tags = best_chain(padded, transitions, layout.mask)
            codes[layout.tokens] = to_numpy(take(tags, layout.slots))
        return np.asarray(self.classes_[codes])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.two_d_array, inputs.sparse = False, False
        inputs.three_d_array, inputs.dict = True, True
        tags.target_tags.required = True
        return tags


def _check_weight(sample_weight: Any, lengths: Rows) -> NDArray[np.float64]:
    """Return the sequences' weights, with 0 for the empty ones."""
    weight = check_sample_weight(sample_weight, len(lengths)) * (lengths > 0)
    if not weight.any():
        raise ValueError("X has no tokens: every sequence is empty or has no weight.")
    return weight
