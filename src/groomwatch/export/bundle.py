"""Writing of a bundle's directory."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatcore.detection.model_files import read_model_info
from chatcore.encoders import Encoder
from chatcore.errors import InputError, convert_file_errors
from chatcore.storage.checksums import compute_checksums
from chatcore.storage.outputs import write_directory_atomically
from groomwatch.api import AnyPath
from groomwatch.api.model import Model, load
from groomwatch.export import (
    GRAPH_FILE,
    HOST_DIRECTORY,
    MANIFEST_FILE,
    MODEL_TOKENIZER_FILE,
    TOKENIZER_FILE,
    VECTORS_FILE,
)
from groomwatch.export.bundle_graph import BundleGraph
from groomwatch.export.manifest import build_manifest
from groomwatch.export.model_checks import check_model_type, require_exportable_detector
from groomwatch.export.runner import BundleRunner
from groomwatch.export.tokenizer_specs import build_model_tokenizer, build_signal_tokenizer
from groomwatch.export.vectors import build_test_vectors
from groomwatch.signals import DEFAULT_ENCODER
from groomwatch.signals.classifier import find_builtin_classifier


@convert_file_errors()
def export_bundle(
    directory: AnyPath,
    model: Model | AnyPath | None = None,
    *,
    encoder: AnyPath | None = None,
    allow_demo: bool = False,
    allow_unprotected: bool = False,
    force: bool = False,
) -> None:
    """Write the on-device bundle, which runs on ONNX Runtime on Android, on iOS and in a browser.

    Args:
        directory: The directory to create.
        model: A tuned federated model on the default encoder, or its directory. With None, the signals
            alone warn.
        encoder: A local copy of the default encoder. A model's directory needs it if the model was trained
            with one.
        allow_demo: Export a model that was trained on the demo corpus.
        allow_unprotected: Export a model that was trained without differential privacy, on public text.
        force: Replace a bundle that Groomwatch wrote there. Any other content is an error.
    """
    with write_directory_atomically(Path(directory), MANIFEST_FILE, force) as draft:
        if not isinstance(model, Model):
            if model is not None:  # Before loading, which may download an encoder.
                check_model_type(str(model), read_model_info(Path(model)))
            model = load(model, encoder=encoder)
        model = replace(model, allow_demo=allow_demo or model.allow_demo)
        detector = None if model.detector is None else require_exportable_detector(model, allow_unprotected)
        base_encoder = detector.encoder if detector else Encoder(str(encoder or DEFAULT_ENCODER), "mean")
        classifier = find_builtin_classifier(base_encoder)
        if classifier is None or classifier.prefilter is None:
            raise InputError(f"A bundle's encoder must be {DEFAULT_ENCODER}, but is {base_encoder.id.name}.")
        shutil.copytree(HOST_DIRECTORY, draft, dirs_exist_ok=True)
        _write_json(draft / TOKENIZER_FILE, tokenizer := build_signal_tokenizer(base_encoder))
        if detector:
            _write_json(draft / MODEL_TOKENIZER_FILE, build_model_tokenizer(base_encoder))
        graph = BundleGraph(base_encoder, classifier, tokenizer["model"]["vocab"], detector)
        (draft / GRAPH_FILE).write_bytes(graph.build_model().SerializeToString())
        manifest = build_manifest(graph, base_encoder, detector.info if detector else None)
        # The runner needs a manifest, and the final manifest has the checksum of the runner's vectors.
        _write_json(draft / MANIFEST_FILE, manifest)
        _write_json(draft / VECTORS_FILE, build_test_vectors(BundleRunner(draft)))
        checksums = compute_checksums(draft, set(draft.iterdir()) - {draft / MANIFEST_FILE})
        _write_json(draft / MANIFEST_FILE, manifest | {"checksums": checksums}, indent=2)


def _write_json(path: Path, content: Any, indent: int | None = None) -> None:
    separators = None if indent else (",", ":")
    text = json.dumps(content, ensure_ascii=False, indent=indent, separators=separators)
    path.write_text(text + "\n", encoding="utf-8")
