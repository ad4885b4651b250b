"""Start two Ray nodes in private namespaces, and run each command while one worker is killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from chatcore.execution.environment import build_child_environment
from groomwatch.cli import main
from groomwatch.ranking import sources

HEAD_ADDRESS, WORKER_ADDRESS = "10.77.0.1", "10.77.0.2"


def run_shell(command):
    subprocess.run(command, shell=True, check=True, env=build_child_environment(no_proxy="*"))


def start_cluster(temp_directory):
    """Return the worker node's network namespace. The head has no CPU, so all jobs cross the link."""
    worker_node = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
    namespace = Path(f"/proc/{worker_node.pid}/ns/net")
    enter_namespace = f"nsenter --net --target {worker_node.pid}"
    while namespace.readlink() == Path("/proc/self/ns/net").readlink():
        time.sleep(0.01)
    run_shell(f"ip link add head type veth peer name second netns {worker_node.pid}")
    for prefix, link, address in (("", "head", HEAD_ADDRESS), (enter_namespace, "second", WORKER_ADDRESS)):
        run_shell(
            f"{prefix} sh -c 'ip link set lo up; ip addr add {address}/24 dev {link}; ip link set {link} up'"
        )
    start_command = (
        f"{Path(sys.executable).parent}/ray start --disable-usage-stats --object-store-memory 200000000"
    )
    run_shell(
        f"{start_command} --head --node-ip-address {HEAD_ADDRESS} --num-cpus 0"
        f" --include-dashboard false --temp-dir {temp_directory}"
    )
    run_shell(
        f"{enter_namespace} {start_command} --address {HEAD_ADDRESS}:6379"
        f" --node-ip-address {WORKER_ADDRESS} --num-cpus 2"
    )
    return namespace.readlink()


@contextmanager
def kill_one_worker(namespace):
    killed, done = [], threading.Event()

    def poll_and_kill():
        while not killed and not done.wait(0.01):
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError):
                    is_running_job = b"run_pickled_function" in (process / "cmdline").read_bytes()
                    if is_running_job and not killed and (process / "ns/net").readlink() == namespace:
                        os.kill(int(process.name), signal.SIGKILL)
                        killed.append(process)

    threading.Thread(target=poll_and_kill).start()
    try:
        yield
    finally:
        done.set()
    assert killed, "no job ran on the second node"


if __name__ == "__main__":
    temp_directory, *commands = sys.argv[1:]
    namespace = start_cluster(temp_directory)
    os.environ["RAY_ADDRESS"], sources.PARTITION_MESSAGE_COUNT = f"{HEAD_ADDRESS}:6379", 700
    for command in commands:
        with kill_one_worker(namespace):
            assert not main([*command.split(), "--engine", "ray"], standalone_mode=False)
