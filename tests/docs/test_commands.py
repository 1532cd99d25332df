"""What the docs tell a reader to type is checked against the program that would get it."""

import argparse
import re
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from typer import Context
from typer.core import TyperGroup
from typer.main import get_command

from docs.manual import GUIDES, ROOT, blocks, commands, spans
from fedwear.cli import app
from fedwear_common.settings.names import dotted
from fedwear_common.settings.schema import Settings
from fedwear_common.targets.presets import SHORT_SETTINGS

CHECKED = [*GUIDES, "docs/benchmarks.md", "docs/secure-sum.md"]


def typed(page):
    """Each command once. One that a sentence cuts short with `...` ends at its last sure word."""
    texts = [text for language, text in blocks(page) if language != "python"] + spans(page)
    whole = (re.sub(r" (\S+\|\S+ )?\.\.\..*", "", text) for text in texts)
    return [tuple(words) for text in whole for words in commands(text)]


def parse(command, words):
    """Names and flags only, since a sentence may leave out the arguments."""
    while isinstance(command, TyperGroup) and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    _, spare, _ = command.make_parser(Context(command)).parse_args(list(words))
    assert spare == []


def parse_script(monkeypatch, script, words):
    """Runs a benchmark up to where it has read its arguments."""
    if "parse_args" not in script.read_text("utf-8") or not words:
        return

    def stop(parser):
        for action in parser._actions:  # Files are placeholders, which cannot be opened.
            action.type = action.type if action.type in (int, float) else None
        assert parser.parse_known_args(words)[1] == []
        raise StopIteration

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
    monkeypatch.syspath_prepend(script.parent)
    with pytest.raises(StopIteration):
        runpy.run_path(str(script), run_name="__main__")


def succeeds(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", sorted({w for page in CHECKED for w in typed(page)}), ids=" ".join)
def test_a_command_is_one_that_its_program_takes(monkeypatch, line):
    match line:
        case "fedwear", *words:
            parse(get_command(app), words)
        case "flwr", *words:
            from flwr.cli.app import app as flwr

            parse(get_command(flwr), words)
        case "make", *words:
            if not shutil.which("make"):
                pytest.skip("needs make on PATH")
            succeeds("make", "--dry-run", *words)
        case ("pip", *words) | (_, "-m", "pip", *words):
            succeeds(sys.executable, "-m", "pip", *words, "--help")  # It reads flags in order.
        case "pytest", *words:
            assert all((ROOT / word).exists() for word in words if word.startswith("tests"))
        case _, "-m", module, *_:
            assert find_spec(module)
        case _, script, *words:
            parse_script(monkeypatch, ROOT / script, words)


def flags(command):
    inner = getattr(command, "commands", {}).values()
    return {name for param in command.params for name in param.opts}.union(*map(flags, inner))


@pytest.mark.parametrize("page", GUIDES)
def test_flags_and_settings_in_sentences_exist(page):
    settings = Settings().model_dump()
    tables = {name: table for name, table in settings.items() if isinstance(table, dict)}
    names = {*dotted(settings), *SHORT_SETTINGS}
    names |= {f"{name}.{key}" for name, table in tables.items() for key in table}
    sections = "|".join({name.partition(".")[0] for name in names if "." in name})
    known = {*flags(get_command(app)), "--help"}
    known |= {name[: dot.start()] for name in names for dot in re.finditer(r"\.|$", name)}
    mention = (
        rf"(?:--set )?(--[a-z-]+|(?:{sections})\.(?!json|md|py|html|safetensors|embed)[\w.]+\w)"
    )
    said = {found[1] for span in spans(page) if (found := re.match(mention, span))}
    assert said - known == set()
