import gc
import weakref

from fedwear_client.backends.pytorch.local_data import LocalData
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.tasks import LabelCounts
from fedwear_common.settings.schema import Architecture
from fedwear_simulation.datasets.synthetic import Synthetic


def test_a_dropped_device_frees_its_examples_without_waiting_for_the_collector():
    contract = Contract(sensors=("acc",), rate=50, window=100, hop=100)
    spec = ModelSpec(contract=contract, architecture=Architecture())
    instruction = Instruction(
        stage="s",
        cohort=("1",),
        spec=spec,
        weights=b"",
        task=LabelCounts(target="any"),
        dimension=1,
    )
    local_data = LocalData("1", lambda how: Synthetic().load("1", how), b"secret")
    examples = weakref.ref(local_data.examples(instruction, None))
    gc.disable()
    try:
        assert examples() is not None
        del local_data
        assert examples() is None
    finally:
        gc.enable()
