"""Plots weighted F1 over five folds against epsilon, with and without private pretraining.

python benchmarks/epsilon.py A_DeviceMotion_data.zip
"""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from trials import trial

PANELS = {
    ("subject", "distributed"): (3, 8, 20),
    ("segment", "distributed"): (0.3, 1, 3),
    ("segment", "local"): (1, 3, 8),
}
LINES = {
    "fixed features (default)": {},
    "with private pretraining": {"privacy.shares.pretrain": 0.4, "privacy.pretrain.rounds": 10},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("runs/epsilon"))
    parser.add_argument("--plot", type=Path, default=Path("docs/epsilon.svg"))
    given = parser.parse_args()

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fedwear"})
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, ((unit, trust), budgets) in zip(panels, PANELS.items(), strict=True):
        for line, (label, settings) in enumerate(LINES.items()):
            shown = budgets[1:2] if settings else budgets  # Private pretraining is slow.
            scores = [
                trial(
                    given.out / f"{unit}-{trust}-{epsilon}-{line}",
                    given.data,
                    folds=5,
                    epsilon=epsilon,
                    unit=unit,
                    trust=trust,
                    settings=settings,
                )["activity"]["f1_weighted"]
                for epsilon in shown
            ]
            points = (f"epsilon {e}: {score:.3f}" for e, score in zip(shown, scores, strict=True))
            print(unit, trust, label, *points, sep=" | ", flush=True)
            axes.plot(shown, scores, "s" if settings else "o-", label=label)
        axes.set(xscale="log", xlabel="epsilon", title=f"{unit}, {trust}")
        axes.set_xticks(budgets, map(str, budgets))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="weighted F1, five folds")
    panels[-1].legend(loc="lower right")
    figure.savefig(given.plot, metadata={"Date": None})


if __name__ == "__main__":
    main()
