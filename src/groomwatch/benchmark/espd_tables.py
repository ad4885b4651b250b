"""The federated paper's Table 1, on its clients, and the points of its Figure 2 that its text states."""

import numpy as np

from chatcore.arrays import compute_group_indices
from chatcore.evaluation.corpus_statistics import compute_deviation, compute_mean
from chatcore.evaluation.reports import ReportData, Statistic, StatisticsTable
from federated.config import FederatedConfig
from federated.paper.clients import Segments, assign_segments
from federated.paper.variants import DEFAULT_CLIENT_COUNT
from federated.public_data import split_public_private
from groomwatch.benchmark.data import LabelledCorpus

_PUBLISHED_INVERSION_RATES = {5: "0%", 20: "34%", 55: "99%"}  # By η.
_PUBLISHED_F_LATENCIES = {10: "0.06", 20: "0.52"}


def build_client_table(name: str, data: LabelledCorpus, config: FederatedConfig) -> StatisticsTable:
    """Return the segment counts of the clients that `config` builds from `data`. `name` is the system's."""
    public, private = split_public_private(data.corpus, data.labels, config, None)
    warmup = Segments.from_corpus(public.warmup, public.labels)
    segments, client_count = (
        Segments.from_corpus(private.corpus, data.labels),
        config.clients or DEFAULT_CLIENT_COUNT,
    )
    indices, offsets = assign_segments(
        segments.conversation, segments.positive, warmup.positive, client_count, config.seed
    )
    client, is_positive = (
        compute_group_indices(offsets),
        np.append(segments.positive, warmup.positive)[indices],
    )
    positive_counts = np.bincount(client, is_positive)
    negative_counts = np.diff(offsets) - positive_counts
    is_positive_client = np.bincount(client, is_positive & (indices < len(segments.positive))) > 0
    negative_user_count, positive_user_count = (
        len(np.unique(segments.conversation[segments.positive == label])) for label in (False, True)
    )
    negatives_of_positive, positives_of_positive = (
        negative_counts[is_positive_client],
        positive_counts[is_positive_client],
    )
    negatives_of_negative, positives_of_negative = (
        negative_counts[~is_positive_client],
        positive_counts[~is_positive_client],
    )
    return StatisticsTable(
        "Clients, as in the federated paper's Table 1",
        f"The {client_count:,} clients of {name}, with its first seed. A positive client has a private "
        "positive conversation. The counts include warm-up segments.",
        [
            Statistic("Positive client: mean negative segments", compute_mean(negatives_of_positive), "10"),
            Statistic("Positive client: mean positive segments", compute_mean(positives_of_positive), "18"),
            Statistic(
                "Positive client: SD of positive segments", compute_deviation(positives_of_positive), "14"
            ),
            Statistic("Negative client: mean negative segments", compute_mean(negatives_of_negative), "21"),
            Statistic("Negative client: mean positive segments", compute_mean(positives_of_negative), "10"),
            Statistic("Private negative conversations", negative_user_count, "15,125"),
            Statistic("Private positive conversations", positive_user_count, "86"),
        ],
    )


def build_inversion_table(report: ReportData) -> StatisticsTable:
    """Return the attack's success rate and metric DP's F-latency at each η with a published value."""
    rates = {point.eta: point.rate for point in report.inversion}
    f_latencies = {
        row.privacy.eta: row.early["f_latency"]
        for row in report.runs
        if row.name in report.inverted and row.privacy and row.early
    }
    return StatisticsTable(
        "Inversion and utility against η, as in the federated paper's Figure 2",
        "Only the points that the paper's text states.",
        [
            Statistic(f"{name} at η = {eta}", values.get(eta), published)
            for name, values, published_values in (
                ("Embeddings recovered", rates, _PUBLISHED_INVERSION_RATES),
                ("F-latency", f_latencies, _PUBLISHED_F_LATENCIES),
            )
            for eta, published in published_values.items()
        ],
    )
