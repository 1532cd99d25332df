"""Scores on unseen subjects with default settings, each beside its baseline.

python benchmarks/accuracy.py --motionsense A_DeviceMotion_data.zip --mefar PATH
"""

from trials import arguments, spread, trial

# Name: the data, the task, the measure, and the arguments of `fedwear.simulate`.
ROWS = {
    "paper-split": ("motionsense", "activity", "f1_weighted", {}),
    "student": ("motionsense", "activity", "f1_weighted", {"recipe": "student"}),
    "mefar": ("mefar", "fatigue", "mae", {"folds": 5}),
    "synthetic": ("synthetic", "fatigue", "mae", {}),
    "synthetic-no-ppg-eda": ("synthetic", "fatigue", "mae", {"sensors": "acc,gyro,temp"}),
}


def main():
    parser = arguments(__doc__, "accuracy", ROWS, data=False)
    for name in "motionsense", "mefar":
        parser.add_argument(f"--{name}", help="rows whose data is not named are left out")
    given = parser.parse_args()
    sources = vars(given) | {"synthetic": "synthetic"}

    def tasks(name, seed):
        data, _, _, keywords = ROWS[name]
        if name == "student":
            tasks("paper-split", seed)
            keywords = keywords | {"from_run": given.out / f"paper-split-{seed}"}
        return trial(given.out / f"{name}-{seed}", sources[data], seed=seed, **keywords)

    for name in given.rows:
        data, task, measure, _ = ROWS[name]
        if sources[data]:
            runs = [tasks(name, seed)[task] for seed in range(given.seeds)]
            others = ("f1_weighted", "linear_f1_weighted", "baseline_f1_weighted", "baseline_mae")
            shown = [key for key in dict.fromkeys((measure, *others)) if key in runs[0]]
            print(
                name,
                *(f"{key} {spread([run[key] for run in runs])}" for key in shown),
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main()
