"""Every estimator tells of its steps, in print and to callbacks."""

from sklearn_metro.models import LinearModel
from tests.callbacks import Stopper
from tests.production.cases import every_estimator, finest, problem


@every_estimator
def test_steps_are_reported_and_a_stop_leaves_a_usable_model(Estimator, capsys):
    X, y, extra = problem(Estimator)
    estimator = Estimator(LinearModel(alpha=0.01), cv=2, verbose=1)
    estimator.set_callbacks(stopper := Stopper()).fit(X, y, **extra)
    first, *steps, last = stopper.events
    assert (first, last) == ("fit", "teardown")
    assert capsys.readouterr().out.count(f"[{Estimator.__name__}]") == len(steps) > 0
    assert len(finest(estimator, X)) >= len(X)
