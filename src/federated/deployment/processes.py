"""Child processes that exit with their parent, even if it is killed. `python -m` runs one."""

import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from threading import Thread

from chatcore.errors import InputError
from chatcore.execution.environment import build_child_environment

LOOPBACK = "127.0.0.1"


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def wait_for_port(process: subprocess.Popen, host: str, port: int, name: str, log_path: Path) -> None:
    """Block until `host:port` accepts connections. Raise `InputError` if `process` exits first."""
    while process.poll() is None:
        try:
            return socket.create_connection((host, port)).close()
        except ConnectionError:
            time.sleep(0.1)
    raise InputError(f"{name} could not start; see {log_path}.")


@contextmanager
def start_child(
    entry_point: str, *arguments: object, home_directory: Path, log_path: Path | None = None
) -> Iterator[subprocess.Popen]:
    """Run `entry_point` ("module:function") with `arguments`, without proxies or telemetry.

    With `log_path`, the child leads its own process group, which is killed on exit. Without it, the child
    shares this process's group and stderr, and receives SIGTERM first.
    """
    log_descriptor = (
        None if log_path is None else os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    )
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, entry_point, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=log_descriptor,
        stderr=log_descriptor,
        env=build_child_environment(FLWR_HOME=str(home_directory / "flower"), no_proxy="*", NO_PROXY="*"),
        start_new_session=log_path is not None,
        umask=0o077,
    ) as process:
        if log_descriptor is not None:
            os.close(log_descriptor)
        try:
            yield process
        finally:
            if log_path is None:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(3)
            elif process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()


def _exit_with_parent() -> None:
    os.read(0, 1)  # The parent never writes, so this returns when the parent exits.
    os._exit(1)


def _main() -> None:
    Thread(target=_exit_with_parent, daemon=True).start()
    exit_code = 1
    try:
        resolve_name(sys.argv.pop(1))()
    except SystemExit as exit_request:
        exit_code = exit_request.code if isinstance(exit_request.code, int) else 1
    except BaseException:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(exit_code)  # Otherwise a SuperNode's threads would outlive its failed main loop.


if __name__ == "__main__":
    _main()
