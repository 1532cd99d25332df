"""Each page's examples run in order, as typed, in a folder with the files that they speak of.

Only the size differs from a reader's: the data are tiny, the recipes have few rounds, and the
devices run in this process.
"""

import json
import re
import shutil
import sys
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pytest

import fedwear
from docs.manual import GUIDES, ROOT, blocks, commands
from fedwear.cli import main
from fedwear_common.settings.recipes import PRIVATE, RECIPES
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets import motionsense
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.download import Download
from fedwear_simulation.hosts.inline import host
from fedwear_simulation.hosts.pool import Pool

ARCHIVE = "A_DeviceMotion_data.zip"
STAGES = "pretrain", "linear", "finetune"
ENDLESS = "serve", "server", "device"
AXES = ["acc_x", "acc_y", "acc_z"]


def person(number):
    """Two labelled recordings of the synthetic cohort, as one table."""
    own = open_dataset("synthetic").load(str(number), Preparation(sensors=("acc",), rate=50))
    table = pd.DataFrame(own.signal.round(3), columns=AXES)
    table = table.assign(timestamp=table.index / 50, activity=None, fatigue=np.nan)
    for task, spans in own.labels.items():
        values = np.array(spans.classes)[spans.value.astype(int)] if spans.classes else spans.value
        for first, stop, value in zip(spans.first, spans.stop, values, strict=True):
            table.loc[first : stop - 1, task] = value
    return table[: 240 * 50]


def write_motionsense(path):
    """Invented signals in the layout of part A."""
    rng, time = np.random.default_rng(0), np.arange(800)[:, None] / 50
    columns = [f"{part}.{axis}" for part in ("gravity", "userAcceleration") for axis in "xyz"]
    with zipfile.ZipFile(path, "w") as archive:
        for subject in {*motionsense.TEST_SUBJECTS, "2", "3", "4", "5", "7"}:
            for pace, activity in enumerate(motionsense.CLASSES, 1):
                motion = np.sin(3 * pace * time + rng.random(3)) / 4
                table = pd.DataFrame(np.c_[0 * motion + [0, 0, -1], motion], columns=columns)
                name = f"{path.stem}/{activity}_1/sub_{subject}.csv"
                archive.writestr(name, table.round(3).to_csv())


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """The files and earlier runs that examples take for granted."""
    folder = tmp_path_factory.mktemp("given")
    for name in "study", "my-recordings":
        (folder / name).mkdir()
    for number in range(1, 7):
        person(number).to_csv(folder / f"study/s{number:02}.csv", index=False)
    for name in "recording.csv", "today.csv", "my-recordings/monday.csv":
        shutil.copy(folder / "study/s05.csv", folder / name)
    write_motionsense(folder / ARCHIVE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWEAR_DATA", str(folder / ARCHIVE))
        patch.setattr(Download, "fetch", lambda _: folder / ARCHIVE)
        patch.setenv("PATH", "")  # Export then finds no npm, and leaves the phone page out.
        patch.setattr(Pool, "__init__", lambda *_: None)
        patch.setattr(Pool, "__exit__", lambda *_: None)
        patch.setattr(Pool, "__call__", lambda _, parcel: host(parcel))
        few = {f"{stage}.{key}": 2 for stage in STAGES for key in ("rounds", "steps")}
        for name, recipe in RECIPES.items():
            patch.setitem(RECIPES, name, {**recipe, **few})
        for unit, layer in PRIVATE.items():
            patch.setitem(PRIVATE, unit, {**layer, **{f"privacy.{s}.rounds": 2 for s in STAGES}})
        fedwear.simulate(folder / "study", folder / "runs/one")
        fedwear.simulate(folder / ARCHIVE, folder / "RUN", epsilon=8)
        yield folder


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", list(words))
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        # An audit's bound holds with 95% confidence, so a sound run may be flagged by chance.
        assert stop.value.code == 0 or "FLAGGED" in out, f"{' '.join(words)}: {err}"
        assert out
        return out

    return run


def examples(page):
    """Each is a block of Python, or the words of a command."""
    for language, text in blocks(page):
        if language == "python":
            yield text
        else:
            yield from (w for w in commands(text) if w[0] == "fedwear" and w[1] not in ENDLESS)


@pytest.mark.parametrize("page", [page for page in GUIDES if any(examples(page))])
def test_a_pages_examples_run(given, run, tmp_path, page):
    said, names = "\n".join(text for _, text in blocks(page)), {}
    made = {*re.findall(r"--out (\S+)", said)}
    shutil.copytree(given, tmp_path, dirs_exist_ok=True)
    for name in made & {"runs/one", "RUN"}:
        shutil.rmtree(name)
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page, "exec"), names)
        else:
            run(*example)
    assert [name for name in made if not (tmp_path / name).exists()] == []


def test_the_notebook_runs(given, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    names = {}
    for cell in json.loads((ROOT / "examples/analysis.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    minutes = names["minutes"]
    assert list(minutes.groupby("period").minutes.sum().round(6)) == [1440, 1500]
    assert minutes.groupby("activity").minutes.sum().not_worn == pytest.approx(5, abs=0.2)


def test_the_label_tables_label_what_they_say(run, tmp_path):
    (text,) = (text for _, text in blocks("docs/data.md") if text.startswith("subject,"))
    tables = zip(*(re.split(" {2,}", line) for line in text.splitlines()), strict=True)
    for lines in tables:
        (tmp_path / f"{lines[0].rpartition(',')[2]}_labels.csv").write_text("\n".join(lines))
    rows = person(1)[AXES][:500].assign(timestamp=np.arange(500) * 20)
    (tmp_path / "s03").mkdir()
    for name in "s01", "s03/morning", "s03/evening":
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    read = json.loads(run("fedwear", "data", "check", ".", "--json"))["subjects"]
    assert read["s01"]["activity"] == {"sitting": 5, "walking": 4}
    assert read["s03"]["fatigue"] == {"seconds": 20, "lowest": 11, "highest": 14}
