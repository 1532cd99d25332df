"""Each kind of stored file, damaged in each way, through a command that reads it."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from stored.make import STORED, add_keys

READERS = {
    "run/model.safetensors": "predict run recording.csv",
    "run/checkpoint.msgpack": "simulate --resume --out run",
    "run/config.toml": "simulate --resume --out run",
    "bundle/bundle.json": "predict bundle recording.csv",
    "bundle/fatigue.int8.onnx": "predict bundle recording.csv --int8",
    "bundle/model.safetensors": "personalize bundle recording.csv --out mine",
    "private/model.safetensors": "export private --out new",
    "private/privacy.json": "budget show private",
    "stopped/config.toml": "budget show stopped",
    "stopped/devices/2.sqlite": "budget show stopped",
    "device/ledger.sqlite": "device status device",
    "device/policy.toml": "device approve device --yes",
    "device/consent.json": "device status device",
    "device/card.json": "server enrol server device/card.json",
    "server/invitation.json": "device approve device server/invitation.json --yes",
    "server/authority.crt": "server revoke server 1",
    "server/server.json": "server revoke server 1",
    "server/devices.json": "server revoke server 1",
}


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def replaced(old, new):
    return rewritten(lambda content: content.replace(old, new))


def flipped(content):
    return content[:-50] + bytes([content[-50] ^ 1]) + content[-49:]


def signed(content):
    return hashlib.sha256(content).digest() + content


def script(sql):
    def run(path):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(sql)

    return run


def pipe(path):
    path.unlink()
    os.mkfifo(path)


def false_graph(path):
    manifest = json.loads(path.with_name("bundle.json").read_text())
    manifest["graphs"][path.name]["sha256"] = hashlib.sha256(b"no graph").hexdigest()
    path.with_name("bundle.json").write_text(json.dumps(manifest))
    path.write_bytes(b"no graph")


ANY = {
    "cut short": rewritten(lambda content: content[: len(content) // 2].rstrip(b"\n0123456789.")),
    "ten gigabytes": lambda path: os.truncate(path, 10 << 30),
    "deeply nested": rewritten(lambda content: b"a = " * (content[:1] != b"{") + b"[" * 50_000),
}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i event FROM n"
PARTICULAR = [
    ("run/model.safetensors", rewritten(flipped), "checksum"),
    ("run/model.safetensors", replaced(b"walking", b"talking"), "checksum"),
    ("run/model.safetensors", rewritten(lambda b: b"\xff" * 8 + b[8:]), "header"),
    ("run/checkpoint.msgpack", rewritten(flipped), "checksum"),
    ("run/checkpoint.msgpack", os.unlink, "No such file"),
    ("run/checkpoint.msgpack", pipe, "not a file"),
    ("run/checkpoint.msgpack", rewritten(lambda _: signed(b"\x91" * 99_999)), "damaged"),
    (
        "run/checkpoint.msgpack",
        rewritten(lambda b: signed(b[32:].replace(b"\xa7gravity", b"\xa4both"))),
        "damaged",
    ),
    ("run/config.toml", rewritten(lambda _: b"a." * 500_000 + b"a = 1"), "over 16 parts"),
    ("run/config.toml", replaced(b"format = 1", b"format = 2"), "origin.format"),
    ("bundle/bundle.json", replaced(b'"window": 200', b'"window": 100'), "describes"),
    ("bundle/bundle.json", replaced(b'"jogging",', b""), "describes"),
    ("bundle/fatigue.int8.onnx", false_graph, "damaged"),
    *(
        ("private/privacy.json", replaced(key, key + b"9" * 400), "less than or equal")
        for key in (b'"steps": ', b'"honest": ', b'"segments": ')
    ),
    (
        "private/privacy.json",
        rewritten(lambda b: re.sub(rb'(multiplier": )[\d.]+', rb"\g<1>1e-300", b)),
        "greater than",
    ),
    ("device/ledger.sqlite", rewritten(lambda b: b[:8192] + bytes(4096) + b[12288:]), "malformed"),
    (
        "device/ledger.sqlite",
        script(f"DROP TABLE charges; CREATE VIEW charges AS {ENDLESS}"),
        "not a ledger",
    ),
    (
        "device/ledger.sqlite",
        script("INSERT INTO charges (event) VALUES (zeroblob(1e7))"),
        "too big",
    ),
    ("device/ledger.sqlite", pipe, "not a file"),
    (
        "device/policy.toml",
        replaced(b"epsilon = 6.0", b"epsilon = -6"),
        "epsilon: Input should be greater",
    ),
    ("device/policy.toml", replaced(b"epsilon", b"epsilom"), "epsilom"),
    ("device/policy.toml", rewritten(lambda _: b""), "empty"),
]


@pytest.fixture(autouse=True)
def stored(tmp_path):
    add_keys(shutil.copytree(max(STORED.glob("[0-9]*")), tmp_path, dirs_exist_ok=True))


@pytest.mark.parametrize("damage", ANY)
@pytest.mark.parametrize("name", READERS)
def test_any_damaged_file_is_refused_by_name(name, damage, refusal, tmp_path):
    ANY[damage](tmp_path / name)
    assert f"{name}: " in refusal(READERS[name])


@pytest.mark.parametrize(("name", "damage", "cause"), PARTICULAR)
def test_damage_that_leaves_a_file_plausible_is_refused(name, damage, cause, refusal, tmp_path):
    damage(tmp_path / name)
    message = refusal(READERS[name])
    assert name.rpartition("/")[2] in message and cause in message
