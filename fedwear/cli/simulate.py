"""`fedwear simulate`."""

from typer import Context

from fedwear.cli import options


def simulate(
    context: Context,
    data: options.Data = None,
    out: options.Out = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.Sensors = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    test_subjects: options.TestSubjects = None,
    validation_subjects: options.ValidationSubjects = None,
    folds: options.Folds = None,
    resume: options.Resume = False,
    from_run: options.FromRun = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    unit: options.Unit = None,
    trust: options.Trust = None,
) -> None:
    """Run a federated study on this machine, with one device for each subject."""
    from fedwear.simulating import run
    from fedwear_server.progress import Silent

    print(run(options.chosen(context), out, resume, Silent()).folder)
