"""Fit one skorch net, and save what this process saw; run once for each rank."""

import pickle
import sys
from pathlib import Path

import numpy as np
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping
from skorch.hf import AccelerateMixin
from torch import nn

from sklearn_metro import METROClassifier
from tests.data import imbalanced

EPOCHS = []
X, y = imbalanced(320)
X = np.column_stack([X, np.arange(320) / 512])  # The last feature names the row.
FOLDS = [(np.arange(256), np.arange(256, 320))]


class AcceleratedNet(AccelerateMixin, NeuralNet):
    pass


class NoteRows(Callback):
    def on_epoch_begin(self, net, **ignored):
        EPOCHS.append([])

    def on_batch_begin(self, net, batch, training, **ignored):
        if training:
            EPOCHS[-1] += (512 * batch[0][:, -1]).long().tolist()


def module():
    return nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1))


def classifier(Net=NeuralNet, **settings):
    stop = EarlyStopping("train_loss", patience=2, threshold=0.02, sink=len)
    settings |= {"callbacks": [NoteRows(), stop], "lr": 0.5, "max_epochs": 50}
    return METROClassifier(Net(module, nn.Identity, verbose=0, **settings), cv=FOLDS)


def refusal(estimator):
    try:
        estimator.fit(X, y)
    except ValueError as error:
        return str(error)


def main(folder):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    rank = accelerator.process_index
    estimator = classifier(AcceleratedNet, accelerator=accelerator, batch_size=16)
    seen = {"scores": estimator.fit(X, y).decision_function(X), "epochs": list(EPOCHS)}
    seen["saved"] = pickle.loads(pickle.dumps(estimator)).decision_function(X)
    seen["seeds"] = refusal(estimator.set_params(random_state=rank))
    seen["n_jobs"] = refusal(estimator.set_params(random_state=0, n_jobs=2))
    Path(folder, str(rank)).write_bytes(pickle.dumps(seen))
    accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1])
