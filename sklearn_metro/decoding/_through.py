"""Call a method of the estimator at the end of a Pipeline or a search."""

from typing import Any

from .._compat import validate_params
from .._inputs.nested import transform, unwrap


@validate_params({"method": [str]}, prefer_skip_nested_validation=False)
def predict_through(estimator: Any, X: Any, method: str, **options: Any) -> Any:
    """Call a method that pipelines and searches do not pass on, with X transformed.

    Parameters
    ----------
    estimator : fitted estimator
        An estimator, or a Pipeline, search or ``FrozenEstimator`` that ends in one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows, as ``estimator`` takes them.
    method : str
        The name of the last estimator's method, such as "predict_ranked" or
        "predict_marginals".
    **options : dict
        Further arguments of that method.

    Returns
    -------
    object
        What the method returns.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import MaxAbsScaler
    >>> from sklearn_metro import MacroAtKClassifier
    >>> from sklearn_metro.datasets import make_long_tail
    >>> from sklearn_metro.decoding import predict_through
    >>> X, Y = make_long_tail(300, n_labels=20, random_state=0)
    >>> pipeline = make_pipeline(MaxAbsScaler(), MacroAtKClassifier(k=3)).fit(X, Y)
    >>> predict_through(pipeline, X, "predict_ranked").shape
    (300, 3)
    """
    steps, final = unwrap(estimator)
    if not callable(getattr(final, method, None)):
        raise TypeError(
            f"{type(final).__name__} has no method {method!r}. Pass an estimator that has "
            "it, or a Pipeline or a fitted search (with refit) that ends in one."
        )
    return getattr(final, method)(transform(steps, X), **options)
