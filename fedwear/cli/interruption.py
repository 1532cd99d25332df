"""What Ctrl-C says."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from typer import Exit


@contextmanager
def resumable(command: list[str], folder: Path | None, begun: str) -> Iterator[None]:
    """Prints how to continue, if the file `begun` shows that there is something to continue."""
    try:
        yield
    except KeyboardInterrupt:
        advice = "The study had not begun."
        if folder and (folder / begun).exists():
            words = ["fedwear", *command, "--resume", "--out", str(folder.resolve())]
            advice = f"Continue with: {shlex.join(words)}"
        print(f"fedwear: interrupted. {advice}", file=sys.stderr)
        raise Exit(130) from None
