"""What a guarantee rests on, and fedwear cannot check."""

from fedwear_common.record import Record


class Declaration(Record):
    """A user's statement that an initial model was trained on other people.

    Attributes:
        people: How many people trained that model, if it is known.
        private: Whether it was trained with differential privacy.
    """

    people: int | None = None
    private: bool = False

    @property
    def sentence(self) -> str:
        how = "under a separate privacy budget" if self.private else "without differential privacy"
        people = f" on {self.people} people" if self.people else ""
        return (
            f"This model builds on an earlier one that was trained{people} {how}. Its user "
            "declared that those were other people, which fedwear cannot verify. No epsilon "
            "given here covers them."
        )
