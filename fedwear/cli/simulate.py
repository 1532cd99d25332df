"""`fedwear simulate`."""

from typer import Context

from fedwear.cli import options
from fedwear.cli.interruption import resumable


def simulate(
    context: Context,
    data: options.DataOption = None,
    out: options.Out = None,
    recipe: options.Recipe = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    sensors: options.SensorsOption = None,
    seed: options.Seed = None,
    label_fraction: options.LabelFraction = None,
    test_subjects: options.TestSubjects = None,
    validation_subjects: options.ValidationSubjects = None,
    folds: options.Folds = None,
    resume: options.Resume = False,
    from_run: options.FromRun = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    unit: options.UnitOption = None,
    trust: options.TrustOption = None,
) -> None:
    """Run a federated study on this machine, with one device for each subject."""
    from rich.console import Console

    from fedwear.simulating import run
    from fedwear_server.launch.planning import fresh_folder
    from fedwear_server.reports.summary import summary
    from fedwear_server.reports.terminal import TerminalProgress
    from fedwear_server.results.run_folder import CONFIG_FILE

    folder = out if out or resume else fresh_folder()
    with resumable(["simulate"], folder, CONFIG_FILE), TerminalProgress() as progress:
        results = run(options.chosen(context), folder, resume, progress)
    Console().print(summary(results), crop=False)
