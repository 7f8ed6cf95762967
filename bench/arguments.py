"""What the benchmarks' command lines share."""

import argparse
import os
from pathlib import Path


def program(text: str) -> Path:
    """An argparse type for a file that can be executed."""
    path = Path(text)
    if not path.is_file() or not os.access(path, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return path
