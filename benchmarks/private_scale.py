"""Wall time and peak memory of a default private study in which every subject is asked.

    python benchmarks/private_scale.py [SUBJECTS ...]

The subjects are synthetic, and a fifth of them are tested. Run it on an idle machine.
"""

import sys
from tempfile import TemporaryDirectory

from default_run import measure

_FLAGS = ["--sensors=acc", "--epsilon=1", "--set=data.tasks=activity"]


def main():
    for subjects in map(int, sys.argv[1:] or (1250, 5000)):
        with TemporaryDirectory() as scratch:
            seconds, memory = measure([f"synthetic:{subjects}", *_FLAGS], scratch)
        each = 1000 * seconds / subjects
        print(f"{subjects} subjects | {seconds:.0f} s | {each:.0f} ms a subject | {memory:.2f} GB")


if __name__ == "__main__":
    main()
