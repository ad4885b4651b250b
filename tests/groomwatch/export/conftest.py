from dataclasses import replace

import numpy as np
import pytest

import groomwatch
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds
from chatcore.encoders import Encoder
from chatcore.pooled_model.pooling import HEAD_COUNT, Pooling, SmoothedMean
from chatcore.text.hashing import HashedLinearModel
from federated.tuned.detector import TunedEmbeddingDetector
from groomwatch.export.graph_builder import GraphBuilder
from groomwatch.export.runner import BundleRunner, onnxruntime
from groomwatch.signals import DEFAULT_ENCODER


@pytest.fixture(scope="session")
def encoder():
    return Encoder(DEFAULT_ENCODER, "mean")


@pytest.fixture(scope="session")
def runner(bundle):
    return BundleRunner(bundle)


@pytest.fixture(scope="session")
def detector(encoder):
    """A tuned detector with random weights, in which every pooling and threshold parameter has an effect."""
    rng, bucket_count = np.random.default_rng(0), 512
    info = ModelInfo(
        family="federated",
        preset="tuned",
        encoder=encoder.id,
        thresholds=Thresholds(
            window=0.6, skepticism=3, usual_length=20, length_penalty=0.4, length_offset=0.1
        ),
        privacy=PrivacyInfo(
            mechanism="dpsgd", unit="conversation", epsilon=1.0, delta=1e-5, statement="ε = 1"
        ),
    )
    pooling = replace(
        Pooling(-2.5), peak_weight=0.9, speaker=SmoothedMean(0.5, 2.0, 10.0, 0.3, 5.0, centre=0.1)
    )
    words = HashedLinearModel(
        rng.uniform(0, 5, bucket_count).astype(np.float32),
        rng.normal(size=(bucket_count, HEAD_COUNT)).astype(np.float32),
    )
    embedding_weights, intercepts = (
        rng.normal(0, 0.5, (encoder.dimension, HEAD_COUNT)),
        rng.normal(size=HEAD_COUNT),
    )
    return TunedEmbeddingDetector(
        info, pooling, np.eye(1, 5), encoder, embedding_weights, words, bucket_count // 2, intercepts
    )


@pytest.fixture(scope="session")
def model_bundle(detector, cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    groomwatch.Model(detector, "model").save(directory / "model")
    cli("export", "--model", directory / "model", "-o", directory / "bundle")
    return directory / "bundle"


@pytest.fixture(scope="session")
def compile_graph():
    """Return a function that compiles a part of the graph. The result takes arrays, and returns arrays."""

    def compile_function(build_outputs, **input_types):
        graph = GraphBuilder()
        inputs = [graph.add_input(name, dtype, None) for name, dtype in input_types.items()]
        outputs = {
            f"output{index}": (tensor.cast(np.float32), "float32", None)
            for index, tensor in enumerate(build_outputs(*inputs))
        }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(graph.build_model(outputs).SerializeToString(), options)
        return lambda *values: session.run(
            None,
            {
                name: np.array(value, input_types[name])
                for name, value in zip(input_types, values, strict=True)
            },
        )

    return compile_function
