"""
Tagging with hundreds of tags
=============================

A tagger's exact losses cost the square of the number of tags. How much time does sampled
Linear-Core save, and what does it give up?
"""

# %%
# The data
# --------
# In this made-up language a word's tag is its part of speech with a form, such as a case
# and a gender. The words of a phrase agree in form. Each form has its own ending, but
# four words in ten do not inflect: only their neighbours tell their tags.
import numpy as np

PHRASE = ["DET", "ADJ", "NOUN"]


def sentences(n_sentences, n_forms, seed):
    """Return feature dicts and tags, as sklearn-crfsuite takes them."""
    rng = np.random.default_rng(seed)
    X, y = [], []
    for forms in rng.integers(n_forms, size=(n_sentences, 3)):
        words = [(part, form) for form in forms for part in PHRASE]
        X.append(
            [
                {
                    "stem": f"{part}-{rng.integers(10)}",
                    "ending": f"-{form}" if rng.random() > 0.4 else "",
                }
                for part, form in words
            ]
        )
        y.append([f"{part}|{form}" for part, form in words])
    return X, y


X, y = sentences(1, 100, seed=0)
list(zip(X[0], y[0], strict=True))[:3]

# %%
# Two losses, and no transitions
# ------------------------------
# The baseline is the same tagger with each token as a sequence by itself.
import time

from sklearn_metro import SequenceTagger


def apart(sequences):
    """Return each token, or each tag, as a sequence of one."""
    return [[item] for sequence in sequences for item in sequence]


n_forms = np.array([20, 60, 110])
methods = {
    "exact CRF": ("crf", list),
    "sampled Linear-Core": ("linear_core", list),
    "token by token": ("linear_core", apart),
}
seconds, accuracy = ({name: [] for name in methods} for _ in range(2))
for n in n_forms:
    train, test = sentences(300, n, seed=0), sentences(150, n, seed=1)
    for name, (loss, cut) in methods.items():
        start = time.process_time()
        tagger = SequenceTagger(loss=loss).fit(*map(cut, train))
        seconds[name].append(time.process_time() - start)
        accuracy[name].append(tagger.score(*map(cut, test)))

# %%
# The result
# ----------
# The CRF's time climbs with the number of tags, and that of Linear-Core far less.
# Both learn the agreement that a tagger of single tokens cannot see. The CRF learns it
# better here, where so many tags follow from their neighbours alone; on
# :ref:`real morphology <benchmark_tagging>` the gap is under a point. By default a tagger
# takes the CRF, unless there are so many tags and tokens that it would need many minutes.
import matplotlib.pyplot as plt

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for name in methods:
    if name != "token by token":
        left.plot(3 * n_forms, seconds[name], "o-")
    right.plot(3 * n_forms, accuracy[name], "o-", label=name)
left.set(xlabel="number of tags", ylabel="CPU seconds to fit", ylim=(0, None))
right.set(xlabel="number of tags", ylabel="test accuracy of a token")
right.legend()
plt.show()
