"""The unit in which a study is planned, priced and resumed."""

from collections.abc import Callable
from dataclasses import dataclass

from fedwear_server.study.rounds import Rounds


@dataclass(frozen=True)
class Step:
    """`stage` names the share of the budget that pays for it. Under DP, `turns` is the most
    releases that one subject makes in it. `cost` is a guess at a round's relative time.
    `validations` is how many models the validation subjects score in each round."""

    stage: str
    run: Callable[[Rounds], None]
    rounds: int = 1
    cost: float = 0.2
    turns: int = 0
    validations: int = 0
