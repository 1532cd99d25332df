"""The model that a run starts from: what it has cost whom, and whether it may be used."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import MODEL_FILE, Provenance, load_model, save_model
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.privacy.declarations import Declaration
from fedwear_common.settings.schema import Settings
from fedwear_server.privacy.participants import Participants, Recognise, origin_marks
from fedwear_server.results.run_folder import (
    CONFIG_FILE,
    INITIAL_FOLDER,
    PARTICIPANTS_FILE,
    Config,
)
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.design import Design
from fedwear_server.study.history import CHECKPOINT_FILE
from fedwear_server.study.stages.pooling import pooling_events

_DECLARE = "If its subjects are other people, add --set initial.public=true."
_MOST_ANCESTORS = 32


@dataclass(frozen=True)
class TrainedModel:
    """A run's model with the people behind it. `provenance.subjects` has their names."""

    model: Model
    provenance: Provenance
    participants: Participants

    @classmethod
    def load(cls, folder: Path, run: Path | None = None, depth: int = 0) -> Self:
        """Reads the model in `folder`, which is the folder of `run` or of one of its folds."""
        model, provenance = load_model(folder)
        if provenance.asked is not None or (folder / PARTICIPANTS_FILE).exists():
            participants = Participants.read(folder)
            return cls(model, provenance.replace(subjects=participants.events), participants)

        # The first release kept the names in the model, and a declaration only in the settings.
        run = run or (folder.parent if folder.name.startswith("fold-") else folder)
        config = Config.read(run if (run / CONFIG_FILE).exists() else folder)
        declarations, participants = cls._ancestry(config.settings, folder, run, depth)
        state = Checkpoint.load(folder) if (folder / CHECKPOINT_FILE).exists() else None
        pooled = pooling_events(state.pooled) if state else {}
        marks = {name: origin_marks(config, name) for name in (*provenance.subjects, *pooled)}
        people = participants.joined_by(provenance.subjects, marks).paying_for_scores(pooled, marks)
        return cls(
            model, provenance.replace(declarations=declarations, subjects=people.events), people
        )

    @classmethod
    def _ancestry(
        cls, settings: Settings, folder: Path, run: Path, depth: int
    ) -> tuple[tuple[Declaration, ...], Participants]:
        """Recovers what a run of the first release inherited, as far as its ancestors remain."""
        if settings.initial.run and depth < _MOST_ANCESTORS:
            original = Path(settings.initial.run)
            for earlier in (run / INITIAL_FOLDER / original.name, original):
                fold = earlier / folder.relative_to(run)
                with suppress(InputError):
                    ancestor = cls.load(fold if fold.is_dir() else earlier, earlier, depth + 1)
                    ancestor = ancestor.inherited(settings)
                    return ancestor.provenance.declarations, ancestor.participants
        return (Declaration(),) * settings.initial.public, Participants()

    def save(self, folder: Path) -> None:
        self.participants.write(folder)
        save_model(folder / MODEL_FILE, self.model, self.provenance)

    def inherited(self, settings: Settings) -> Self:
        """Returns what a run with these settings takes over: the spend, or else a declaration."""
        if not settings.initial.public:
            return self
        earlier = self.provenance
        declaration = Declaration(
            people=len(self.participants.trainers) or None, private=earlier.private
        )
        provenance = earlier.replace(
            subjects={}, spends=(), declarations=(*earlier.declarations, declaration)
        )
        return type(self)(self.model, provenance, self.participants.as_others())

    def check_fits(self, design: Design) -> None:
        """Refuses a study that cannot use this encoder, or whose claims it would make false."""
        run, split = design.settings.initial.run, design.split
        if not self.model.width:
            raise InputError(f"{run}: its model has no encoder. Start from a run that trained one.")
        alike = not design.teacher
        has, wanted = (_encoder_of(spec, alike=alike) for spec in (self.model.spec, design.spec))
        if has != wanted:
            raise InputError(
                f"{run}: its encoder is for {has}, and this study asks for {wanted}. "
                "Leave those settings unset."
            )
        if design.settings.initial.public:
            return
        trainers = self.participants.trainers
        if seen := [s for s in (*split.test, *split.validation) if s in trainers]:
            raise InputError(
                f"{run}: it trained on subject {seen[0]!r}, who would not be unseen. "
                f"Hold out the same subjects. {_DECLARE}"
            )
        if design.private and not self.provenance.private:
            raise InputError(f"{run}: it was trained without DP, so no epsilon holds. {_DECLARE}")

    def check_people(self, design: Design, recognise: Recognise) -> None:
        """Refuses a study that has one of this model's people and would not count them as such.

        That is someone who is declared, now or in an earlier run, to be another person, or who
        now has another name. Equal names are no evidence, since many studies number people from 1.
        """
        run, split = design.settings.initial.run, design.split
        people = self.inherited(design.settings).participants
        subjects = (*split.train, *split.validation, *split.test)
        names = {each: name for name, marks in people.marks.items() for each in marks}
        declared = set(people.declared)
        for subject, marks in recognise(subjects).items():
            if declared.intersection(marks):
                raise InputError(
                    f"{run}: its model was trained on subject {subject!r}, so the declaration "
                    "initial.public=true, here or in a run before it, is false. Leave such "
                    "subjects out, or start from a run that counts what they have spent."
                )
            known = {names[each] for each in marks if each in names}
            if known and subject not in people.events:
                raise InputError(
                    f"{run}: subject {subject!r} has the recordings of its subject {min(known)!r}. "
                    "Give them the same name, so that what they have spent is counted."
                )


def read_provenance(path: Path) -> Provenance:
    """Returns the provenance of the model at `path`, which names nobody.

    Unlike `load_model`, it recovers the declarations of a run that the first release stored.
    """
    provenance, folder = load_model(path)[1], path if path.is_dir() else path.parent
    if provenance.asked is None and (folder / CONFIG_FILE).exists():
        declarations = TrainedModel.load(folder).provenance.declarations
        provenance = provenance.replace(declarations=declarations)
    return provenance.anonymous()


def _encoder_of(spec: ModelSpec, *, alike: bool) -> str:
    """Describes what two models must share: their input, and their layers if they are `alike`."""
    contract, model = spec.contract, spec.architecture
    signal = f"{'+'.join(spec.encoder_sensors)} at {contract.rate:g} Hz, scaled by {model.scaling}"
    return f"{signal} ({model.encoder}, {model.inputs} inputs)" if alike else signal
