import os
import re
import shutil
import tarfile
import threading
from contextlib import ExitStack
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner
from fixture_corpus import generate_fixture_corpus

from groomwatch.cli import main

CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GROOMWATCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def small_demo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GROOMWATCH_DEMO_SIZE", "1000")
        yield


@pytest.fixture(scope="session")
def train_data():
    return generate_fixture_corpus("train", 400)


@pytest.fixture(scope="session")
def test_data():
    return generate_fixture_corpus("test", 150)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, train_data):
    """A directory with a small, randomly initialised BERT that knows the fixture corpus's words."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = sorted(set(re.findall(r"\w+|\S", " ".join(train_data[0].text))))
    vocabulary = {token: i for i, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=128,
        max_position_embeddings=128,
        initializer_range=0.1,
    )
    directory = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    BertModel(config).save_pretrained(directory)
    BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def get_signal_finder():
    """Return a constructor of `SignalFinder` that loads the default signals only once."""
    from groomwatch.signals.finder import SignalFinder

    get_default = cache(SignalFinder)
    return lambda *args, **kwargs: SignalFinder(*args, **kwargs) if any(args) or kwargs else get_default()


@pytest.fixture
def shared_signal_finder(get_signal_finder, monkeypatch):
    """Make scans and services share one finder of the default signals, which takes a second to load."""
    for module in ("groomwatch.ranking.scanning", "groomwatch.service.service"):
        monkeypatch.setattr(f"{module}.SignalFinder", get_signal_finder)


@pytest.fixture(scope="session")
def cli():
    def run(*args, code=0, input=None):
        result = CliRunner().invoke(main, [str(arg) for arg in args], input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def extract_release(tmp_path_factory):
    """Return the directory of the files that a released commit wrote. Tests copy what they modify."""

    @cache
    def extract_archive(commit):
        directory = tmp_path_factory.mktemp(commit)
        with tarfile.open(Path(__file__).parent / "released" / f"{commit}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
        return directory

    return extract_archive


@pytest.fixture(scope="session")
def bundle(cli, tmp_path_factory):
    """The directory of an on-device bundle with the signals alone."""
    directory = tmp_path_factory.mktemp("export") / "bundle"
    cli("export", "-o", directory)
    return directory


@pytest.fixture(scope="session")
def get_browser():
    """Return the Chromium instance with a given index. It starts on first use, and tests share it."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*CHROMIUM_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    drivers = {}
    with ExitStack() as stack:

        def get_driver(index):
            if index not in drivers:
                service = webdriver.ChromeService(shutil.which("chromedriver"))
                drivers[index] = stack.enter_context(webdriver.Chrome(options, service))
            return drivers[index]

        yield get_driver


@pytest.fixture
def serve_directory():
    """Return a function that serves a directory's files on loopback, and returns its URL."""
    with ExitStack() as stack:

        def start_server(directory):
            handler = partial(SimpleHTTPRequestHandler, directory=directory)
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            threading.Thread(target=server.serve_forever).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}/"

        yield start_server
