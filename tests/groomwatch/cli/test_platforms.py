import subprocess
import sys

import pytest

# The modules that Windows lacks cannot be imported. Click is imported first, since it would need msvcrt.
SIMULATE_WINDOWS = """
import sys, click
sys.modules.update(fcntl=None, resource=None)
from groomwatch.cli import main
sys.platform = "win32"
main()
"""


@pytest.mark.parametrize("arguments", [[], ["--help"], ["scan", "chats.csv"], ["fl", "node"]])
def test_command_on_windows_fails_in_one_line(arguments):
    result = subprocess.run(
        [sys.executable, "-c", SIMULATE_WINDOWS, *arguments], capture_output=True, text=True
    )
    expected = "Error: Groomwatch runs on Linux and macOS. On Windows, install it inside WSL 2.\n"
    assert (result.returncode, result.stderr) == (2, expected)
