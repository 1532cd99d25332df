"""Forecasts from each half of a data set's people, beside a real private run on all of them.

python benchmarks/forecast.py DATA [--epsilon 8] [--unit subject] [--runs 1] [--public-file FILE]
"""

import argparse
import time
from dataclasses import replace
from statistics import mean
from tempfile import TemporaryDirectory

import fedwear
from fedwear_server.results.scores import headline
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.forecast.pilot import Pilot, pooled_scores

FOLDS = 5


def first_score(scores):
    return headline(next(iter(scores.values())))[0]


def real_run(chosen):
    with TemporaryDirectory() as folder:
        results = fedwear.simulate(
            out=f"{folder}/run", folds=FOLDS, settings=chosen | {"privacy.insist": True}
        )
    return first_score(results.metrics.tasks)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--epsilon", type=float, default=8)
    parser.add_argument("--unit", default="subject")
    parser.add_argument("--runs", type=int, default=1, help="Real runs to average; 0 skips them.")
    parser.add_argument("--public-file", help="An encoder that was trained without DATA.")
    given = parser.parse_args()
    people = open_dataset(given.data).subjects
    chosen = {
        "data.source": given.data,
        "privacy.epsilon": given.epsilon,
        "privacy.unit": given.unit,
        "model.public_file": given.public_file,
    }
    whole, trained = Pilot.open(chosen), round(len(people) * (1 - 1 / FOLDS))
    for half in people[::2], people[1::2]:
        folds = [list(half[fold::FOLDS]) for fold in range(FOLDS)]
        pilot, started = replace(whole, folds=folds), time.process_time()
        expected = first_score(pooled_scores(pilot.private(trained, given.epsilon)))
        seconds = time.process_time() - started
        print(f"From {len(half)} people, for {trained}: {expected:.3f} in {seconds:.0f} CPU-s")
    if given.runs:
        named = {name: value for name, value in whole.chosen.items() if "_subjects" not in name}
        real = [real_run(named) for _ in range(given.runs)]
        print(f"Real, on {len(people)} in {FOLDS} folds: {mean(real):.3f} ({min(real):.3f} least)")


if __name__ == "__main__":
    main()
