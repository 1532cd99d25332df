"""A methods paragraph for a paper, from what a run did and not from what it could have done."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from fedwear_common.settings.schema import Training
from fedwear_common.targets.kinds import Target
from fedwear_server.reports import privacy, wording
from fedwear_server.reports.wording import counted, listed, people, spent
from fedwear_server.results.results import Results

_WORKS = {
    "fedavg": "McMahan et al. Communication-efficient learning of deep networks from decentralized "
    "data. AISTATS 2017.",
    "simclr": "Chen, Kornblith, Norouzi and Hinton. A simple framework for contrastive learning of "
    "visual representations. ICML 2020.",
    "wearables": "Tang, Perez-Pozuelo, Spathis and Mascolo. Exploring contrastive learning in "
    "human activity recognition for healthcare. arXiv:2011.11542, 2020.",
    "peers": "Bonawitz et al. Practical secure aggregation for privacy-preserving machine "
    "learning. CCS 2017.",
    "helper": "Talwar et al. Samplable anonymous aggregation for private federated data analysis. "
    "arXiv:2307.15017, 2023.",
    "dp": "Dwork and Roth. The algorithmic foundations of differential privacy. Foundations and "
    "Trends in Theoretical Computer Science 9(3-4), 2014.",
    "dp-sgd": "Abadi et al. Deep learning with differential privacy. CCS 2016.",
    "flower": "Beutel et al. Flower: a friendly federated learning research framework. "
    "arXiv:2007.14390, 2020.",
}
_OBJECTIVES = {
    "simclr": "SimCLR",
    "transformations": "transformation discrimination",
    "masked": "masked reconstruction",
    "distil": "distillation from an earlier model",
}


@dataclass
class Methods:
    """A paragraph, and the works that its numbers in brackets refer to."""

    text: str = ""
    references: list[str] = field(default_factory=list)

    def cite(self, *works: str) -> str:
        """Returns the works' numbers in brackets, and lists those that are new."""
        self.references = list(dict.fromkeys([*self.references, *works]))
        return f"[{', '.join(str(self.references.index(work) + 1) for work in works)}]"


def methods(results: Results) -> Methods:
    """Describes a run's data, split, model, training, privacy and scoring. It names nobody."""
    written = Methods()
    parts = _data, _split, _model, _training, _privacy, _scoring
    written.text = " ".join(sentence for part in parts for sentence in part(results, written))
    return written


def _target(target: Target, rate: float) -> str:
    if target.kind == "classification":
        what = counted(len(target.classes), "class", "classes")
    elif target.cutoff is not None:
        what = f"the probability of a score of {target.cutoff:g} or more"
    else:
        what = "a score" + (" from {:g} to {:g}".format(*target.range) if target.range else "")
    overlap = 1 - target.hop / target.window
    steps = f"{overlap:.0%} overlap" if overlap > 0 else "no overlap"
    return (
        f"{wording.target_name(target.name)} ({what}; {target.window / rate:g} s windows, {steps})"
    )


def _data(results: Results, written: Methods) -> Iterator[str]:
    origin, contract = results.config.origin, results.spec.contract
    split = origin.splits[0]
    source = "on their own devices" if wording.deployed(results.config) else origin.data
    cited = f" {written.cite(origin.citation)}" if origin.citation else ""
    mixed = origin.partly_real and wording.deployed(results.config)
    kind = f"{'partly ' * mixed}synthetic " if origin.synthetic else ""
    yield (
        f"We used {kind}recordings of "
        f"{wording.sensor_names(contract.sensors)} from "
        f"{people(len(split.train + split.validation + split.test))} ({source}{cited}), "
        f"resampled to {contract.rate:g} Hz."
    )
    if targets := [_target(target, contract.rate) for target in contract.targets]:
        yield f"The model predicts {listed(targets)}."
    else:
        yield f"No labels were used, and windows were {contract.window / contract.rate:g} s long."
    if (fraction := results.config.settings.data.label_fraction) < 1:
        yield f"Training used a random {100 * fraction:g}% of the labels."


def _split(results: Results, _: Methods) -> Iterator[str]:
    splits = results.config.origin.splits
    first = splits[0]
    if len(splits) > 1:
        yield f"We used {len(splits)}-fold cross-validation by person, so each was tested once."
    elif first.test:
        yield f"Of these people, {len(first.test):,} were held out for testing."
    if first.validation:
        yield f"We set {people(len(first.validation))} aside for validation."
    if missed := privacy.not_asked(results.privacy, len(first.train)):
        yield missed
    elif len(splits) == 1:
        yield f"The model was trained on {people(len(first.train))}."


def _model(results: Results, written: Methods) -> Iterator[str]:
    spec, statement = results.spec, results.privacy
    model, inputs = spec.architecture, []
    if model.encoder != "none":
        inputs.append(
            f"the {model.encoder} encoder on {wording.sensor_names(spec.encoder_sensors)}"
        )
    if model.features != "none":
        inputs.append(f"fixed features (the {model.features} set)")
    head = "a head with a hidden layer" if any(spec.hidden) else "a linear head"
    heads = f", followed by {head}" if spec.contract.targets else ""
    yield (
        f"It has {results.parameters:,} parameters, and consists of "
        f"{listed(inputs) or 'fixed features'}{heads}."
    )
    if statement.public_sources:
        sources = written.cite(*statement.public_sources)
        yield f"The encoder started from weights that were trained on public data {sources}."
    if results.config.settings.initial.run:
        whose = ", which we declared to be of other people" if statement.declarations else ""
        yield f"Training built on an earlier run{whose}."


def _optimiser(own: Training) -> str:
    name = {"adam": "Adam", "sgd": "SGD"}[own.optimiser]
    return f"{name}, learning rate {own.learning_rate:g}, batch size {own.batch_size}"


def _solvers(results: Results) -> list[str]:
    """Names the closed forms in which a study without DP fitted its heads."""
    discriminant = results.config.settings.linear.discriminant
    names = {
        "classification": "linear discriminant analysis" if discriminant else "ridge regression",
        "regression": "ridge regression",
    }
    return list(dict.fromkeys(names[target.kind] for target in results.spec.contract.targets))


def _training(results: Results, written: Methods) -> Iterator[str]:
    config, history = results.config, results.histories[0]
    settings, private = config.settings, results.privacy.guarantee is not None
    software = f"fedwear {config.origin.versions.get('fedwear', '')}".strip()
    if wording.deployed(config):
        flower = written.cite(_WORKS["flower"])
        yield f"Training was federated over Flower {flower}, with {software}."
    else:
        yield f"Federated training was simulated with {software}, with one client for each person."

    def descent(own: Training) -> str:
        if private:
            return f"clipped, noised gradients {written.cite(_WORKS['dp-sgd'])}"
        return f"FedAvg {written.cite(_WORKS['fedavg'])} ({_optimiser(own)})"

    rounds = Counter(row.stage for row in history if row.subjects)
    if count := rounds["pretrain"]:
        objective = _OBJECTIVES.get(name := settings.pretrain.objective, name)
        if name == "simclr":
            objective += f" {written.cite(_WORKS['simclr'], _WORKS['wearables'])}"
        views = f" on {listed(v)} augmentations" if (v := settings.pretrain.views.apply) else ""
        yield (
            f"The encoder was pretrained without labels by {objective}{views}, in "
            f"{counted(count, 'round')} of {descent(settings.pretrain)}."
        )
    elif results.spec.architecture.encoder != "none" and not rounds["finetune"]:
        yield "The encoder stayed frozen."
    if count := rounds["linear"]:
        if private and settings.privacy.linear.method == "components":
            how = (
                f"on public principal components of their inputs, from {counted(count, 'release')} "
                "of clipped, noised statistics and gradients"
            )
        elif private or settings.linear.method == "sgd":
            how = f"in {counted(count, 'round')} of {descent(settings.linear)}"
        else:
            how = f"by {listed(_solvers(results))}, from sums over the clients"
        yield f"The heads were fitted {how}."
    if count := rounds["finetune"]:
        again = ", and the heads were then fitted again" if rounds["refit"] else ""
        yield (
            f"The model was fine-tuned in {counted(count, 'round')} of "
            f"{descent(settings.finetune)}{again}."
        )


def _privacy(results: Results, written: Methods) -> Iterator[str]:
    statement = results.privacy
    if statement.secure_sum:
        work = _WORKS["helper" if "helper" in statement.protocols else "peers"]
        yield f"Clients' updates were added up by secure aggregation {written.cite(work)}."
    if statement.guarantee is None:
        yield "No noise was added, so there is no formal privacy guarantee."
        return
    seconds = statement.segment_seconds
    unit = f"one {seconds:g} s segment" if seconds else "all of one person's data"
    noise = "a share" if statement.trust == "distributed" else "all"
    yield (
        f"Training was differentially private {written.cite(_WORKS['dp'])} for {unit}, with "
        f"epsilon {spent(statement.epsilon)} and delta {statement.delta:g} where that data is "
        f"replaced by zero (epsilon {spent(statement.other_views.get('replace'))} where it is "
        f"replaced by any other). Each client added {noise} of the Gaussian noise."
    )
    if statement.epsilon_all_folds is not None:
        together = spent(statement.epsilon_all_folds)
        yield f"That holds for each fold's model; all of them together have epsilon {together}."
    if statement.declarations or statement.public_sources:
        yield "The guarantee does not cover the people whose data trained the starting model."


def _scoring(results: Results, _: Methods) -> Iterator[str]:
    tasks = results.metrics.tasks
    if not tasks:
        return
    counts = [
        f"{counted(own.windows, 'window')} of {people(len(own.per_subject))}"
        + f" for {wording.target_name(name)}" * (len(tasks) > 1)
        for name, own in tasks.items()
    ]
    exact = ", and are outside the privacy guarantee" if results.privacy.guarantee else ""
    yield f"Test scores are pooled over {listed(counts)}, without smoothing{exact}."
    if any(own.interval for own in tasks.values()):
        yield "Intervals are at 95%, from a jackknife that leaves out one person at a time."
