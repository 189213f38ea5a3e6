"""Draw the README's figure from the recorded table of ``benchmarks.auto``.

``python -m benchmarks.figure`` reads the manual, so that the two cannot disagree.
"""

import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

FOLDER = Path(__file__).parents[1] / "docs" / "benchmarks"
PEERS = {"CatBoost": ("tab:blue", "o"), "LightGBM": ("tab:orange", "s")}


def recorded_table() -> pd.DataFrame:
    """Return the first table of the page: test F1 and seconds, for two classes."""
    text = re.findall(r"Set, auto,.*?\n\n", (FOLDER / "auto.rst").read_text(), re.S)[0]
    return pd.read_csv(io.StringIO(text), skipinitialspace=True, index_col="Set")


def main() -> None:
    """Draw the lead over each peer, set by set, and the mean time of a fit."""
    table = recorded_table()
    leads = table[list(PEERS)].rsub(table["auto"], axis=0)
    sets = leads.drop("mean").sort_values("CatBoost")
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(9, 3.6), width_ratios=(4, 1), layout="constrained"
    )
    left.axhline(0, color="black", linewidth=0.8)
    for peer, (color, marker) in PEERS.items():
        label = f"over {peer}: {leads.loc['mean', peer]:+.1f} in the mean"
        left.plot(sets.index, sets[peer], marker, color=color, label=label)
    left.set_xticks(sets.index, sets.index, rotation=40, ha="right", fontsize=8)
    left.set_title('METROClassifier("auto") against boosters with a tuned threshold')
    left.set_ylabel("Lead in test F1, points")
    left.legend(loc="upper left")
    left.grid(axis="x", alpha=0.2)

    names = ["auto", *PEERS]
    seconds = [table.loc["mean", f"Seconds, {name}"] for name in names]
    colors = ["dimgray", *(color for color, _ in PEERS.values())]
    right.bar_label(right.bar(names, seconds, color=colors), fmt="%.1f")
    right.set_xticks(names, names, rotation=40, ha="right", fontsize=8)
    right.set(title="Seconds to fit", yticks=[])
    right.margins(y=0.1)
    left.spines[["top", "right"]].set_visible(False)
    right.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(FOLDER / "auto.png", dpi=130)


if __name__ == "__main__":
    main()
