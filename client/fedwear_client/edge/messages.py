"""Builds the replies that `fedwear.proto` defines."""

from math import isnan

from fedwear_client.edge import fedwear_pb2 as wire
from fedwear_client.edge.bundle import Manifest
from fedwear_client.edge.predictions import Prediction, column_prefix, leading_target
from fedwear_common.learning.spec import Contract
from fedwear_common.targets.kinds import Classification
from fedwear_common.targets.presets import ACTIVITY, FATIGUE


def description_message(manifest: Manifest) -> wire.Description:
    contract, leading = manifest.contract, leading_target(manifest.contract)
    message = wire.Description(
        channels=[wire.Channel(name=name, unit=unit) for name, unit in manifest.channels.items()],
        rate=contract.rate,
        window_seconds=leading.window / contract.rate,
        hop_seconds=leading.hop / contract.rate,
        synthetic=manifest.synthetic,
    )
    for target in contract.targets:
        names = target.display_names if isinstance(target, Classification) else {}
        seconds = target.window / contract.rate
        message.targets.add(
            name=target.name,
            window_seconds=seconds,
            hop_seconds=target.hop / contract.rate,
            classes=list(names),
            display_names=list(names.values()),
        )
        if target.name == ACTIVITY:
            message.classes.extend(names)
        if target.name == FATIGUE:
            message.fatigue_window_seconds = seconds
    return message


def prediction_message(contract: Contract, row: Prediction) -> wire.Prediction:
    message = wire.Prediction(start=row.start, end=row.end, status=row.status)
    for target in contract.targets:
        answer = row[target.name]
        if isinstance(target, Classification):
            if answer:
                confidence = row[f"{column_prefix(contract, target)}confidence"]
                message.answers[target.name].CopyFrom(
                    wire.Answer(label=answer, confidence=confidence)
                )
                if target.name == ACTIVITY:
                    message.activity, message.confidence = answer, confidence
        elif not isnan(answer):
            message.answers[target.name].value = answer
            if target.name == FATIGUE:
                message.fatigue = answer
    return message
