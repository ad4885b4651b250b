#!/usr/bin/env python3
"""The `groomwatch` command, run from a checkout."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    python = Path(__file__).resolve().parent / ".venv/bin/python"
    if python.is_file() and sys.prefix == sys.base_prefix:  # no environment is active: use the checkout's
        os.execv(python, [python, *sys.argv])

    from groomwatch.cli import main

    main()
