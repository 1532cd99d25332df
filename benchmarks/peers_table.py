"""fedwear beside stock Flower and pfl-research. Run it on an idle machine.

    python benchmarks/peers_table.py A_DeviceMotion_data.zip

The peers are installed from PyPI into an environment of their own, and are handed finished windows.
A round's time is the median over the rounds after the first.
"""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import fedwear
from fedwear_common.targets.f1 import f1_scores
from peer_runs import environment, run_peer
from trials import arguments, kept, spread

_PRETRAINING = {
    "data.tasks": "none",
    "data.sensors": "acc",
    "pretrain.neighbours": 0,
    "pretrain.server_momentum": 0,
    "finetune.rounds": 0,
}
_STRIDED = {"model.encoder": "strided"}  # The peers have this one, and the paper's.
_THOUSAND = _STRIDED | {
    "data.source": "synthetic:1000",
    "data.test_subjects": "none",
    "federation.cohort": 1000,
    "federation.secure_sum": False,
    "pretrain.rounds": 3,
}
# Name: the work of a round, the peers, and the precisions.
ROUNDS = {
    "paper": ({"recipe": "paper", "pretrain.rounds": 3}, ["flower", "pfl"], ["full", "mixed"]),
    "strided": (_STRIDED | {"pretrain.rounds": 8}, ["flower", "pfl"], ["full", "mixed"]),
    "thousand-one-step": (
        _THOUSAND | {"pretrain.steps": 1, "pretrain.batch": 16},
        ["flower"],
        ["mixed"],
    ),
}


def ours(chosen):
    with TemporaryDirectory() as folder:
        return fedwear.simulate(out=Path(folder, "run"), settings=chosen)


def round_seconds(who, chosen, python):
    if who == "fedwear":
        ends = [row.seconds for row in ours(chosen).histories[0] if row.stage == "pretrain"]
    else:
        ends = run_peer(python, who, chosen)["pretrain"]
    return float(median(np.diff(ends[-chosen["pretrain.rounds"] :])))


def per_round(name, given, python):
    work, peers, precisions = ROUNDS[name]
    for precision in precisions:
        chosen = {"data.source": given.data, "pretrain.precision": precision} | _PRETRAINING | work
        seconds = {who: [] for who in ("fedwear", *peers)}
        for seed in range(given.seeds):
            for who, measured in seconds.items():
                path = given.out / f"{name}-{precision}-{who}-{seed}.json"
                measured.append(kept(path, round_seconds, who, chosen | {"seed": seed}, python))
        ratios = [f"{p}/fedwear {spread(np.divide(seconds[p], seconds['fedwear']))}" for p in peers]
        times = [f"{who} {spread(measured)} s" for who, measured in seconds.items()]
        print(name, precision, *times, *ratios, sep=" | ", flush=True)


def stock_study(data, python):
    result = run_peer(python, "flower", {"data.source": data, "recipe": "paper"})
    confusion = np.pad(result["confusion"], ((0, 1), (0, 0)))
    return result["ended"] - result["started"], f1_scores(confusion)[0]


def default_study(data, seed):
    started = time.time()
    results = ours({"data.source": data, "seed": seed})
    return time.time() - started, results.metrics.tasks.activity.f1_weighted


def time_to_f1(given, python):
    """Stock Flower, which is given bfloat16 too, runs once. Both are timed to their end."""
    slow, target = kept(given.out / "study-flower.json", stock_study, given.data, python)
    runs = [
        kept(given.out / f"study-fedwear-{seed}.json", default_study, given.data, seed)
        for seed in range(given.seeds)
    ]
    seconds, scores = zip(*runs, strict=True)
    print(
        f"time-to-f1 | flower {slow:.0f} s, F1 {target:.3f}",
        f"fedwear {spread(seconds, 1)} s, F1 {spread(scores)}",
        f"{spread([slow / each for each in seconds], 0)} times sooner"
        if min(scores) >= target
        else "not reached",
        sep=" | ",
    )


def main():
    parser = arguments(__doc__, "peers", [*ROUNDS, "time-to-f1"])
    parser.add_argument("--environment", type=Path, default=Path("runs/peers-environment"))
    given = parser.parse_args()
    python = environment(given.environment)
    for name in given.rows:
        per_round(name, given, python) if name in ROUNDS else time_to_f1(given, python)


if __name__ == "__main__":
    main()
