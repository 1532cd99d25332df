from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Channel(_message.Message):
    __slots__ = ("name", "unit")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    name: str
    unit: str
    def __init__(self, name: _Optional[str] = ..., unit: _Optional[str] = ...) -> None: ...

class Target(_message.Message):
    __slots__ = ("name", "window_seconds", "hop_seconds", "classes", "display_names")
    NAME_FIELD_NUMBER: _ClassVar[int]
    WINDOW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    HOP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    DISPLAY_NAMES_FIELD_NUMBER: _ClassVar[int]
    name: str
    window_seconds: float
    hop_seconds: float
    classes: _containers.RepeatedScalarFieldContainer[str]
    display_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., window_seconds: _Optional[float] = ..., hop_seconds: _Optional[float] = ..., classes: _Optional[_Iterable[str]] = ..., display_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("channels", "rate", "window_seconds", "hop_seconds", "classes", "fatigue_window_seconds", "synthetic", "targets")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    HOP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    FATIGUE_WINDOW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SYNTHETIC_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedCompositeFieldContainer[Channel]
    rate: float
    window_seconds: float
    hop_seconds: float
    classes: _containers.RepeatedScalarFieldContainer[str]
    fatigue_window_seconds: float
    synthetic: bool
    targets: _containers.RepeatedCompositeFieldContainer[Target]
    def __init__(self, channels: _Optional[_Iterable[_Union[Channel, _Mapping]]] = ..., rate: _Optional[float] = ..., window_seconds: _Optional[float] = ..., hop_seconds: _Optional[float] = ..., classes: _Optional[_Iterable[str]] = ..., fatigue_window_seconds: _Optional[float] = ..., synthetic: _Optional[bool] = ..., targets: _Optional[_Iterable[_Union[Target, _Mapping]]] = ...) -> None: ...

class Samples(_message.Message):
    __slots__ = ("times", "values", "lateness")
    TIMES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    LATENESS_FIELD_NUMBER: _ClassVar[int]
    times: _containers.RepeatedScalarFieldContainer[float]
    values: _containers.RepeatedScalarFieldContainer[float]
    lateness: float
    def __init__(self, times: _Optional[_Iterable[float]] = ..., values: _Optional[_Iterable[float]] = ..., lateness: _Optional[float] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("label", "confidence", "value")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    label: str
    confidence: float
    value: float
    def __init__(self, label: _Optional[str] = ..., confidence: _Optional[float] = ..., value: _Optional[float] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("start", "end", "activity", "confidence", "fatigue", "status", "answers")
    class AnswersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Answer
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Answer, _Mapping]] = ...) -> None: ...
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    FATIGUE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    start: float
    end: float
    activity: str
    confidence: float
    fatigue: float
    status: str
    answers: _containers.MessageMap[str, Answer]
    def __init__(self, start: _Optional[float] = ..., end: _Optional[float] = ..., activity: _Optional[str] = ..., confidence: _Optional[float] = ..., fatigue: _Optional[float] = ..., status: _Optional[str] = ..., answers: _Optional[_Mapping[str, Answer]] = ...) -> None: ...
