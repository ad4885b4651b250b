"""Each party's directory: keys, certificates, conversations, and the directory lock."""

import ipaddress
import logging
import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.shards import AUTHORS_FILE, CONVERSATIONS_FILE
from chatcore.encoders.files import PINNED_REVISIONS
from chatcore.errors import InputError
from chatcore.readers import read_corpus, read_files
from chatcore.readers.directory_discovery import ALL_TEXTS_EMPTY_MESSAGE
from chatcore.readers.label_files import load_corpus_authors
from chatcore.readers.verdicts import build_verdict_labels, read_verdicts
from chatcore.storage.atomic_write import write_durably
from chatcore.storage.locks import acquire_lock, open_directory
from federated.config import DEFAULT_ENCODERS
from federated.deployment.ledger import POLICY_FILE, Policy
from federated.deployment.processes import LOOPBACK

_log = logging.getLogger(__name__)
SERVER, HELPER = "server", "helper"  # The parties that have a certificate.
SERVER_CERTIFICATE_FILE = f"{SERVER}.crt"
SERVER_KEY_FILE = f"{SERVER}.key"
NODE_KEYS_DIRECTORY = "nodes"  # The server's directory of node public keys.
NODE_KEY_FILE = "node.key"
NODE_PUBLIC_KEY_FILE = "node.pub"
VERDICT_FILES = ("verdicts.csv", "verdicts.jsonl")  # Either can replace the authors file.
SECRET_FILE = "flower.secret"
_CERTIFICATE_VALIDITY = timedelta(days=730)


def create_certificate(directory: Path, hosts: Sequence[str], party: str = SERVER) -> None:
    """Write a key and a self-signed certificate. It is not a CA, so it authenticates only `party`."""
    key, now = ec.generate_private_key(ec.SECP384R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Groomwatch {party}")])
    names = x509.SubjectAlternativeName(
        [_parse_host_name(host) for host in dict.fromkeys([*hosts, LOOPBACK])]
    )
    certificate = (
        x509.CertificateBuilder(
            name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + _CERTIFICATE_VALIDITY,
        )
        .add_extension(names, critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    write_durably(
        directory / f"{party}.key", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    write_durably(directory / f"{party}.crt", certificate.public_bytes(Encoding.PEM))


def copy_certificate(party: str, source: Path, target: Path) -> None:
    write_durably(target / f"{party}.crt", (source / f"{party}.crt").read_bytes())


def create_mutual_tls_context(directory: Path, party: str, peer: str, protocol: int) -> ssl.SSLContext:
    """Return a mutual TLS context. Only `peer`'s certificate is trusted, so host names are not checked."""
    tls_context = ssl.SSLContext(protocol)
    tls_context.check_hostname, tls_context.verify_mode = False, ssl.CERT_REQUIRED
    try:
        tls_context.load_cert_chain(directory / f"{party}.crt", directory / f"{party}.key")
        tls_context.load_verify_locations(directory / f"{peer}.crt")
    except OSError:
        raise InputError(
            f"{party}.crt, {party}.key or {peer}.crt in {directory} is missing or damaged."
        ) from None
    return tls_context


def _parse_host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not (host.isascii() and host.replace(".", "").replace("-", "").isalnum()):
            raise InputError(f"{host} is not a host name or an IP address; leave out any port.") from None
        return x509.DNSName(host)


def set_up_server(directory: Path, hosts: Sequence[str]) -> None:
    """Initialize a server directory. `hosts` are the names or addresses that nodes connect to."""
    if (directory / SERVER_KEY_FILE).exists():
        raise InputError(f"{directory} already has a {SERVER_KEY_FILE}; delete it to make another.")
    create_certificate(directory, hosts)
    (directory / NODE_KEYS_DIRECTORY).mkdir(0o700, exist_ok=True)


def set_up_node(directory: Path, policy: Policy | None = None) -> None:
    """Initialize a node directory, keeping any existing policy and key."""
    if not (directory / POLICY_FILE).exists():
        encoder = DEFAULT_ENCODERS["tuned"]
        (policy or Policy(encoder=f"{encoder}@{PINNED_REVISIONS[encoder]}", reply_seconds=1.0)).write(
            directory
        )
    if (directory / NODE_KEY_FILE).exists():
        return
    key = ec.generate_private_key(ec.SECP384R1())
    write_durably(
        directory / NODE_PUBLIC_KEY_FILE,
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    )
    write_durably(
        directory / NODE_KEY_FILE, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    )


def create_empty_corpus() -> Corpus:
    """Return a corpus without examples. An empty node participates, or its absence would reveal that."""
    return Corpus.from_columns([""], [""], [""])  # an empty message gives no example


def read_node_corpus(directory: Path) -> tuple[Corpus, Labels]:
    """Read a node's corpus, with labels from its authors file or its verdicts file."""
    try:
        return _read_labelled_corpus(directory)
    except InputError as error:
        if ALL_TEXTS_EMPTY_MESSAGE not in str(error):
            raise
    # The readers reject such a file, but this node must participate like any other that has no examples.
    _log.warning(
        "Every message in %s has empty text; this node has no examples.", directory / CONVERSATIONS_FILE
    )
    return create_empty_corpus(), Labels(frozenset())


def _read_labelled_corpus(directory: Path) -> tuple[Corpus, Labels]:
    corpus_path, authors_path = directory / CONVERSATIONS_FILE, directory / AUTHORS_FILE
    if not corpus_path.stat().st_size:
        return create_empty_corpus(), Labels(frozenset())
    verdict_paths = [directory / name for name in VERDICT_FILES if (directory / name).exists()]
    if not verdict_paths:
        result = read_files([corpus_path], part="train")
        if authors_path.exists():
            return result.corpus, Labels(load_corpus_authors(authors_path, result.corpus))
        if (labels := result.labels()) is None:
            raise InputError(f"{corpus_path} carries no labels; add {AUTHORS_FILE} or {VERDICT_FILES[0]}.")
        return result.corpus, labels
    if len(verdict_paths) > 1 or (authors_path.exists() and authors_path.stat().st_size):
        raise InputError(f"{directory} must have only one of {AUTHORS_FILE}, {' and '.join(VERDICT_FILES)}.")
    corpus = read_corpus(corpus_path, part="train")
    if not verdict_paths[0].stat().st_size or not (verdicts := read_verdicts(verdict_paths[0])):
        return corpus, Labels(frozenset(), cleared=frozenset())  # nothing has been reviewed yet
    return corpus, build_verdict_labels(verdicts, corpus)


def read_public_keys(paths: dict[str, Path]) -> dict[str, bytes]:
    """Return each node's public key in the PEM encoding that a SuperLink registers."""
    keys: dict[str, bytes] = {}
    for name, path in paths.items():
        try:
            key = load_ssh_public_key(path.read_bytes().strip())
        except ValueError, UnsupportedAlgorithm:
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise InputError(f"{path} is not a node's public key, as `fl node init` writes it.")
        if (pem := key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)) in keys.values():
            raise InputError(f"{path} is the key of another node too; each needs its own.")
        keys[name] = pem
    return keys


def create_secret(directory: Path) -> bytes:
    """Write and return the secret that authenticates only this process to its Flower child process."""
    write_durably(directory / SECRET_FILE, secret := os.urandom(32).hex().encode())
    return secret


def require_file(directory: Path, name: str, remedy: str) -> None:
    if not (directory / name).exists():
        raise InputError(f"{directory} has no {name}; {remedy}.")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`. Two processes sharing it would each spend the same privacy budget."""
    with open_directory(directory) as descriptor:
        if not acquire_lock(descriptor):
            raise InputError(f"{directory} is in use by another process.")
        yield
