"""SequenceTagger."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._caller import isolated
from .._compat import Interval, StrOptions
from .._fitting import progress
from .._inputs.cv import make_folds
from .._inputs.folds import Fold, Rows, slights_rows
from .._inputs.labels import distinct_labels
from .._inputs.schemes import Scheme, check_scheme, find_scheme
from .._inputs.seeds import RandomStateLike
from .._inputs.sequences import (
    Corpus,
    Sequences,
    check_sequences,
    check_tags,
    encode_tags,
    stack_tokens,
)
from .._inputs.token_features import holds_named_features, vectorize
from .._inputs.weights import check_sample_weight
from .._methods.tagging import best_tags, marginals, tune_bonus
from .._tensors import CPU, DeviceLike
from ..losses import LinearCore
from ..losses._names import loss_name
from ..metrics._entities import entity_f1
from ..models import LinearModel
from ..models._base import Model
from ..models._objectives import Task
from ..models._tagging._linear import fit_linear
from ..models._tagging._network import fit_networks
from ..models._tagging._objective import ChainLoss, FittedChain, chain_loss
from ..models._values import sound_task
from ._base import SHARED_CONSTRAINTS, ModelEstimator, atomic_fit

# The CRF is more accurate than the sampled loss. It is worth its cost up to this many
# tags, and up to this many tokens times pairs of tags, which take a few minutes.
_FEW_TAGS, _MOST_CRF_WORK = 200, 1e11


def _has_marginals(tagger: "SequenceTagger") -> bool:
    loss = getattr(tagger, "loss_", tagger.loss)
    if loss not in ("auto", "crf"):
        raise AttributeError(
            f"The loss {loss!r} gives no probabilities. Fit with loss='crf'."
        )
    return True


class SequenceTagger(ModelEstimator):
    """A linear-chain tagger for the accuracy of tags, or for the F1 of entities.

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
        0.01 over the number of tokens, or 0.3 over it for "entity_f1", without a search.
        A network's ``batch_size`` counts sequences.
    loss : {"auto", "linear_core", "crf", "hinge"} or LinearCore, default="auto"
        "crf" is the likelihood of a conditional random field and "hinge" the loss of a
        structured SVM; for both, a token costs the square of the number of tags.
        "linear_core" compares each token's true tag with a few drawn ones, between its
        true neighbours (:func:`~sklearn_metro.losses.single_site_loss`). "auto" is "crf",
        the most accurate, unless that would take many minutes: it is "linear_core" if
        there are over 200 tags, and the tokens times the squared tags exceed ``1e11``.
    n_negatives : int, default=12
        How many tags Linear-Core draws for a token in each epoch. If there are no more
        wrong tags than this, it takes them all.
    cv : int, float, splitter or iterable of (train, test), default=0.1
        The sequences on which "entity_f1" is tuned and a network stops early: a share to
        hold out once, a number of folds, or the folds themselves. The folds' networks are
        :ref:`averaged or refitted <refit>`. The linear model that predicts is always
        trained on all sequences.
    device : str or torch.device, default=None
        Where to train and decode: None for the CPU, "cuda", "mps" or "auto".
    random_state : int or RandomState, default=None
        Seeds the batches, the draws, the folds and the networks. None is the seed 0.
    n_jobs : int, default=None
        How many networks are fitted at once.
    verbose : int, default=0
        If positive, print how long each step of the fit took.
    metric : {"accuracy", "entity_f1"}, default="accuracy"
        What :meth:`score` returns: the share of right tags, or the F1 of whole entities.
        "entity_f1" needs tags in the BIO or the BIOES scheme, and tunes how readily an
        entity is predicted.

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
    scheme_ : {"BIO", "BIOES"} or None
        The scheme in which every predicted chain is valid. For "accuracy" it is None
        unless all training sequences are valid in one.
    entity_bonus_ : float
        What each entity adds to the score of a chain in :meth:`predict`; 0 for "accuracy".
    held_out_score_ : float
        For "entity_f1" only: that of the held-out sequences, which tuning on them flatters.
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
    sklearn_metro.metrics.entity_f1_scorer : The F1 of entities, for any tagger.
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
        "metric": [StrOptions({"accuracy", "entity_f1"})],
    }

    vocabulary_: dict[str, int] | None
    scheme_: str | None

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
        metric: str = "accuracy",
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.n_negatives = n_negatives
        self.cv = cv
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.metric = metric

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the token scores and the transitions, and tune them for the metric.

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
        model = _chain_model(self.estimator)
        device = self._check_model(model, sample_weight) or CPU
        corpus = self._corpus(X, y, sample_weight, model)
        folds = make_folds(
            self._cv, None, None, corpus.weight, groups=groups, seed=self._seed
        )
        chosen = _automatic_loss(corpus) if self.loss == "auto" else self.loss
        self.loss_ = chosen if isinstance(chosen, str) else loss_name(chosen)
        loss = chain_loss(chosen, self.n_negatives, corpus)
        entities = self._scheme() if self.metric == "entity_f1" else None
        with progress.step("fit"):
            chain, of_folds = self._train(model, corpus, loss, folds, entities, device)
        self.estimators_, self.transitions_, self.alpha_, self.n_iter_ = chain
        self.entity_bonus_ = 0.0
        if entities is not None:
            with progress.step("tune"):
                held_out = zip(of_folds, (fold.test for fold in folds), strict=True)
                self.entity_bonus_, self.held_out_score_ = tune_bonus(
                    held_out, corpus, entities, device
                )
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
        return _by_sequence(self._decode(sequences, lengths).tolist(), lengths)

    @available_if(_has_marginals)
    @isolated
    def predict_marginals(self, X: Any) -> NDArray[np.object_]:
        """Return the probability of each tag of each token, if the loss is the CRF's.

        Only chains that are valid in ``scheme_`` have probability, and ``entity_bonus_``
        has no part in it. So :meth:`predict` need not give each token its likeliest tag.

        Parameters
        ----------
        X : list of sequences
            As in :meth:`predict`.

        Returns
        -------
        ndarray of shape (n_sequences,)
            For each sequence an array of shape (n_tokens, n_tags), whose columns are in
            the order of ``classes_``.
        """
        check_is_fitted(self, "transitions_")
        sequences, lengths = check_sequences(X, "X")
        shares = np.empty((0, len(self.classes_)))
        if lengths.any():
            tokens = self._tokens(sequences, lengths, self.estimators_[0], reset=False)
            device = self._prediction_device()
            shares = marginals(self._chain(), tokens, self._scheme(), device)
        return _by_sequence(shares, lengths)

    @isolated
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the ``metric`` of the predicted tags.

        Parameters
        ----------
        X : list of sequences
            As in :meth:`fit`.
        y : list of lists
            Their true tags. One that was not seen in :meth:`fit` counts as an error.
        sample_weight : array-like of shape (n_sequences,), default=None
            Non-negative weights, each of which goes to every token or entity of its
            sequence.

        Returns
        -------
        float
            The share of tokens that are tagged correctly, or the F1 of the entities as
            :func:`~sklearn_metro.metrics.entity_f1_scorer` measures it.
        """
        check_is_fitted(self, "transitions_")
        if self.metric == "entity_f1":
            return entity_f1(y, self.predict(X), sample_weight)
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
        codes, lengths = encode_tags(tags, classes), lengths * (weight > 0)
        read = check_scheme if self.metric == "entity_f1" else find_scheme
        scheme = read(classes, codes, lengths)
        self.scheme_ = None if scheme is None else scheme.name
        kept: list[Any] = [
            s if w else [] for s, w in zip(sequences, weight, strict=True)
        ]
        tokens = self._tokens(kept, lengths, clone(model), reset=True)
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

    def _train(
        self,
        model: Any,
        corpus: Corpus,
        loss: ChainLoss,
        folds: list[Fold],
        entities: Scheme | None,
        device: torch.device,
    ) -> tuple[FittedChain, Iterable[FittedChain]]:
        """Return the chain to keep, and each fold's; linear ones are fitted on demand."""
        common: dict[str, Any] = {"seed": self._seed, "device": device}
        if model._can.linear:
            common["tuned"] = entities is not None
            return fit_linear(model, corpus, loss, **common), (
                fit_linear(model, corpus.only(fold.train), loss, **common)
                for fold in folds
            )
        refit = bool(self._refit(model)) and slights_rows(folds, corpus.weight)
        common |= {"n_jobs": self.n_jobs, "refit": refit, "entities": entities}
        return fit_networks(model, corpus, loss, folds, **common)

    def _chain(self) -> FittedChain:
        return FittedChain(
            self.estimators_, self.transitions_, self.alpha_, self.n_iter_
        )

    def _scheme(self) -> Scheme | None:
        return None if self.scheme_ is None else Scheme.of(self.classes_.tolist())

    def _decode(self, sequences: list[Any], lengths: Rows) -> NDArray[Any]:
        """Return the predicted tags of all tokens, one sequence after another."""
        if not lengths.any():
            return self.classes_[:0]
        tokens = self._tokens(sequences, lengths, self.estimators_[0], reset=False)
        device = self._prediction_device()
        codes = best_tags(
            self._chain(), tokens, self._scheme(), self.entity_bonus_, device
        )
        return np.asarray(self.classes_[codes])

    def _migrate_from_format_1(self) -> None:
        # Without a scheme it decides as it did, even if its tags mark entities.
        self.metric = "accuracy"
        if hasattr(self, "transitions_"):
            self.scheme_, self.entity_bonus_ = None, 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.two_d_array, inputs.sparse = False, False
        inputs.three_d_array, inputs.dict = True, True
        tags.target_tags.required = True
        return tags


def _chain_model(estimator: Any) -> Model:
    """Return the model that ``estimator`` stands for, if it can train a chain."""
    model = LinearModel() if estimator is None else estimator
    if not (isinstance(model, Model) and model._can.chains):
        raise TypeError(
            "A tagger trains its token scores together with the transitions, which "
            f"estimator={estimator!r:.60} cannot do. Leave estimator=None for the linear "
            "model, or pass LinearModel(), MLPModel(), or TorchModel(factory) for a "
            "module of your own."
        )
    return model


def _automatic_loss(corpus: Corpus) -> str:
    work = len(corpus.tags) * corpus.n_tags**2
    is_affordable = corpus.n_tags <= _FEW_TAGS or work <= _MOST_CRF_WORK
    return "crf" if is_affordable else "linear_core"


def _by_sequence(values: Any, lengths: Rows) -> NDArray[np.object_]:
    """Cut the values of all tokens into those of each sequence."""
    parts = (
        values[stop - length : stop]
        for stop, length in zip(lengths.cumsum(), lengths, strict=True)
    )
    return np.fromiter(parts, dtype=object, count=len(lengths))


def _check_weight(sample_weight: Any, lengths: Rows) -> NDArray[np.float64]:
    """Return the sequences' weights, with 0 for the empty ones."""
    weight = check_sample_weight(sample_weight, len(lengths)) * (lengths > 0)
    if not weight.any():
        raise ValueError("X has no tokens: every sequence is empty or has no weight.")
    return weight
