"""scikit-learn's callbacks, whose interface differs between 1.9 and 1.10."""

from inspect import signature

from sklearn.callback import FitCallback, ScoringMonitor


def training_monitor(scoring):
    """Return a callback that scores the training rows at each step."""
    if "scoring_train" in signature(ScoringMonitor).parameters:
        return ScoringMonitor(scoring_train=scoring)
    return ScoringMonitor(scoring=scoring)


def logged_scores(monitor, name):
    """Return the scores of each step."""
    log = monitor.get_logs()
    rows = getattr(log, "train_scores", None) or log.data
    return [row[name] for row in rows if name in row]


class Stopper(FitCallback):
    """Asks to stop after every step, and notes what it was told of."""

    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context):
        return True
