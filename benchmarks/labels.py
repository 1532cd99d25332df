"""Five-fold F1 against the share of labels, with and without pretraining.

    python benchmarks/labels.py A_DeviceMotion_data.zip

Each seed pretrains once. Going on from there gives the very model of a run that does it all.
"""

from trials import arguments, spread, trial

ROWS = {
    "default": {},
    "no-pretraining": {"pretrain.rounds": 0},
    "no-self-training": {"linear.self_training": 0},
    "neither": {"pretrain.rounds": 0, "linear.self_training": 0},
}


def scores(given, name, fraction, seed):
    same = {"folds": 5, "seed": seed}
    if "pretrain.rounds" not in ROWS[name]:
        encoder = given.out / f"pretrained-{seed}"
        trial(encoder, given.data, settings={"data.tasks": "none"}, **same)
        same["from_run"] = encoder
    folder = given.out / f"{name}-{fraction:g}-{seed}"
    own = trial(folder, given.data, settings=ROWS[name], label_fraction=fraction, **same)
    return own["activity"]


def main():
    parser = arguments(__doc__, "labels", ROWS)
    parser.add_argument("--fractions", nargs="+", type=float, default=[0.01, 0.1, 1])
    given = parser.parse_args()
    for fraction in given.fractions:
        for name in given.rows:
            if fraction == 1 and "linear.self_training" in ROWS[name]:
                continue  # There is nothing to guess.
            runs = [scores(given, name, fraction, seed) for seed in range(given.seeds)]
            keys = "f1_weighted", "linear_f1_weighted"
            figures = [f"{key} {spread([run[key] for run in runs])}" for key in keys]
            each = {
                subject: [run["per_subject"][subject]["f1_weighted"] for run in runs]
                for subject in runs[0]["per_subject"]
            }
            lowest = sorted(each, key=lambda subject: sum(each[subject]))[:2]
            figures += [f"subject {subject} {spread(each[subject])}" for subject in lowest]
            print(f"{fraction:.0%} {name}", *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
