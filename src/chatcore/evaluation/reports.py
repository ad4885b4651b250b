"""The evaluator's configuration and report schema. Field names are the keys of `evaluate --format json`."""

from typing import Annotated, Any, Literal

import msgspec

from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds
from chatcore.options import OpenUnitFloat, PositiveInt

Scores = dict[str, float | None]  # None marks an undefined metric.
Interval = tuple[float, float]
ErrorKind = Literal["false_positive", "miss"]

PRIMARY_METRICS = {"authors": "f05", "lines": "f3", "early": "f_latency"}


class EvaluationConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    resample: Literal["clusters", "conversations"] = "clusters"
    resamples: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 2000
    at_fpr: OpenUnitFloat = 0.01  # The FPR of the oracle threshold.
    prevalence: OpenUnitFloat = 0.001
    at_k: tuple[PositiveInt, ...] = (10, 100, 1000)  # The cutoffs at which a queue is scored.
    timelines: tuple[str, ...] = ()  # The ids of the conversations whose window scores are plotted.


class EvaluationSlice(msgspec.Struct, frozen=True):
    """A named subset: conversations and their authors, or authors and their conversations.

    Only its negatives are scored.
    """

    name: str
    kind: Literal["conversations", "authors"]
    ids: frozenset[str]


class Timeline(msgspec.Struct):
    """One system's window scores on one conversation, and its warning."""

    scores: list[float | None]  # One per non-empty message. None marks a skipped window.
    threshold: float
    skepticism: int
    latency: int | None  # The one-based position of the warning, if any.


class Curves(msgspec.Struct):
    authors: list[tuple[float, float]] = []  # (recall, precision)
    early: list[tuple[float, float]] = []
    points: dict[str, tuple[float, float]] = {}  # The operating point, by task.
    skepticism: list[float] = []  # F-latency at skepticism 1, 2, ...
    latencies: list[int] = []  # Of the positive conversations with a warning.
    timelines: dict[str, Timeline] = {}  # By conversation id.


class SystemResult(msgspec.Struct, kw_only=True):
    """One system's results. With several seeds, metrics are means and the curves are the first seed's."""

    name: str
    signature: str
    authors: Scores | None = None
    lines: Scores | None = None
    early: Scores | None = None
    oracle: Scores | None = None  # Early warning, with the threshold selected on the scored data.
    queue: Scores | None = None  # Recall and precision at k, of a ranked queue.
    steps: dict[str, Scores] = msgspec.field(default_factory=dict, name="stages")  # Author pipeline.
    slices: dict[str, Scores] = {}
    intervals: dict[str, dict[str, Interval]] = {}  # By task, then metric.
    seeds: int = 1  # The number of training runs, which differ in seed or privacy noise.
    folds: int = 0  # The number of cross-validation folds, if any.
    by_seed: dict[str, list[float]] = {}  # Each seed's primary metric, by task.
    spread: dict[str, Scores] = {}  # Standard deviation over seeds, by task, then metric.
    adapted: list[str] = []  # The tasks that the system's paper does not address.
    crosses_segments: bool = False  # On PANC: its windows were not reset at segment boundaries.
    thresholds: Thresholds = Thresholds()  # Of the first seed.
    all_thresholds: list[Thresholds] = []  # Of every seed and fold.
    model: ModelInfo | None = None
    privacy: PrivacyInfo | None = None  # Of the seed with the weakest guarantee.
    public_data: list[str] = []  # Distinct fingerprints of the public data; empty if any is unknown.
    timings: dict[str, float] = {}
    curves: Curves = msgspec.field(default_factory=Curves)

    @property
    def is_control(self) -> bool:
        """Whether the system was trained only on public data."""
        return self.model is not None and self.model.training.mode == "warmup"

    @property
    def is_private(self) -> bool:
        return self.privacy is not None and self.privacy.mechanism != "none"


class Comparison(msgspec.Struct):
    """A task's primary metric for `system`, minus that for `against`."""

    task: str
    system: str
    against: str
    difference: float
    interval: Interval | None
    p: float
    p_holm: float  # Adjusted over this task's comparisons in the same list.


class Disagreement(msgspec.Struct, kw_only=True):
    """Counts of the items that only one of two systems flags, and of the errors that both make."""

    task: str
    system: str
    against: str
    tp_only_system: int
    tp_only_against: int
    fn_both: int
    fp_only_system: int
    fp_only_against: int
    fp_both: int


class PredictionError(msgspec.Struct, kw_only=True):
    """A false positive or a miss. The fields are the columns of `evaluate --errors`."""

    system: str = ""
    run: int = 1  # One-based, among the system's runs.
    task: str
    kind: ErrorKind
    id: str  # Of an author, or of a conversation for the early task.
    first_line: int | None = None  # Of the conversation or, on PANC, the segment.
    score: float | None = None  # The author's score, or the highest threshold that gives a warning.
    latency: int | None = None
    step: str  # The step that caused the error.


class PublishedMapping(msgspec.Struct, forbid_unknown_fields=True):
    """Which measured value corresponds to each cell of a published table. "" skips a row or column."""

    task: Literal["authors", "lines", "early", "oracle"]
    metrics: list[str]  # One per column after the first.
    systems: list[str]  # One per row.
    stages: list[str] = []  # One per row, if the rows are steps of the author pipeline.


class PublishedTable(msgspec.Struct, forbid_unknown_fields=True):
    """A table of published results, with the cells as printed in the source."""

    title: str
    source: str
    columns: list[str]
    rows: list[list[str]]
    measured: PublishedMapping | None = None

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("Each row needs one cell for each column")
        if (mapping := self.measured) is None:
            return
        if len(mapping.metrics) != len(self.columns) - 1:
            raise ValueError(f"`metrics` needs {len(self.columns) - 1} items, one per column after the first")
        if len(mapping.systems) != len(self.rows) or len(mapping.stages) not in (0, len(self.rows)):
            raise ValueError(f"`systems` and `stages` need {len(self.rows)} items, one per row")


class Statistic(msgspec.Struct):
    """A measured value, and the one that a paper prints for it."""

    name: str
    value: float | None
    published: str  # As printed, such as "4.52%". It also sets the unit and precision of `value`'s cell.


class StatisticsTable(msgspec.Struct):
    """Statistics that a paper reports, measured on this report's data."""

    title: str
    caption: str
    rows: list[Statistic]
    is_comparable: bool = False  # Whether the data is the paper's. Otherwise `published` is not rendered.


class InversionRate(msgspec.Struct):
    """The rate at which an embedding noised with this η has its original as nearest neighbour."""

    eta: float
    rate: float


class ReportData(msgspec.Struct, kw_only=True):
    title: str = "Groomwatch evaluation"
    notice: str = ""  # What the report does not measure; rendered first.
    signature: str
    settings: EvaluationConfig
    corpus: dict[str, int]  # counts
    segmented: bool = False  # Whether PANC's segment protocol was applied.
    notes: list[str] = []
    runs: list[SystemResult]
    all_lines: Scores | None = None  # The baseline that flags every line of the true targets.
    comparisons: list[Comparison] = []
    leads: list[Comparison] = []  # Per task, the best system against each other, in rank order.
    inversion: list[InversionRate] = []
    inverted: list[str] = []  # The systems that use the attacked embeddings, so η is comparable.
    published: list[PublishedTable] = []
    statistics: list[StatisticsTable] = []
    disagreements: list[Disagreement] = []
    errors: list[PredictionError] = []  # Contains ids, so no report format includes it.

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `evaluate --format json` as plain dicts and lists."""
        content = msgspec.structs.asdict(self)
        del content["errors"]
        return msgspec.json.decode(msgspec.json.encode(content))
