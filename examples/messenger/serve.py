"""Build the example messenger as a static site, and serve it on the loopback interface."""

import argparse
import shutil
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import groomwatch

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent
NODE_MODULES = EXAMPLE_DIRECTORY.parents[1] / "node_modules"
LIBRARY_FILES = (
    "@huggingface/tokenizers/dist/tokenizers.min.mjs",
    "onnxruntime-web/dist/ort.wasm.bundle.min.mjs",
    "onnxruntime-web/dist/ort-wasm-simd-threaded.wasm",
)


def build_site(site_directory: Path, bundle_directory: Path | None) -> None:
    """Write the page, its libraries and a bundle. With no `bundle_directory`, export the signals."""
    shutil.copytree(EXAMPLE_DIRECTORY / "page", site_directory, dirs_exist_ok=True)
    (site_directory / "lib").mkdir(exist_ok=True)
    for name in LIBRARY_FILES:
        shutil.copy(NODE_MODULES / name, site_directory / "lib")
    if bundle_directory is None:
        groomwatch.export_bundle(site_directory / "bundle", force=True)
    elif bundle_directory.resolve() != (site_directory / "bundle").resolve():
        shutil.rmtree(site_directory / "bundle", ignore_errors=True)
        shutil.copytree(bundle_directory, site_directory / "bundle")


def create_server(site_directory: Path, port: int) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(
        ("127.0.0.1", port), partial(SimpleHTTPRequestHandler, directory=site_directory)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bundle", type=Path, help="the output of `groomwatch export` (default: the signals)"
    )
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    arguments = parser.parse_args()
    if not NODE_MODULES.exists():
        parser.error(f"{NODE_MODULES} is missing; run `make example`, which installs it")
    if arguments.bundle and not (arguments.bundle / "host.mjs").exists():
        parser.error(f"--bundle {arguments.bundle} has no host.mjs; pass the output of `groomwatch export`")
    build_site(site_directory := EXAMPLE_DIRECTORY / "dist", arguments.bundle)
    with create_server(site_directory, arguments.port) as server, suppress(KeyboardInterrupt):
        print(f"Open http://127.0.0.1:{server.server_port}/ in a browser. Ctrl-C stops.", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
