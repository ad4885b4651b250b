"""A benchmark plan: one corpus, and the systems to compare on it."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from chatcore.corpus.corpus import Origin
from chatcore.evaluation.prediction import Task
from chatcore.evaluation.reports import EvaluationConfig, PublishedTable
from chatcore.options import OpenUnitFloat, PositiveInt, Seed

DEFAULT_NOISE_DRAWS = 5  # Private runs can differ by several points of the primary metric.

OptionValue = str | bool | int | float
SystemOptions = dict[
    str, OptionValue | Annotated[list[OptionValue], msgspec.Meta(min_length=1)]
]  # A list expands to rows.
FoldCount = Annotated[int, msgspec.Meta(ge=2)]
Seeds = Annotated[list[Seed], msgspec.Meta(min_length=1)]


class _Section(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    pass


class DataSection(_Section):
    train: Path | None = None
    train_authors: Path | None = None
    test: Path | None = None
    test_authors: Path | None = None
    test_lines: Path | None = None
    columns: list[str] = []
    encoding: str | None = None
    holdout: OpenUnitFloat | None = None  # Score on this fraction of `train`, and train on the rest.
    holdout_count: PositiveInt = 1  # The number of disjoint holdout sets, each with its own model.


class SampleSize(_Section):
    """The maximum number of conversations in each class."""

    positive: PositiveInt
    negative: PositiveInt


class SystemSpec(_Section):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    command: str | None = None
    options: SystemOptions = {}
    run: Path | None = None
    task: Task | None = None  # This and the following fields default to the plan's.
    seeds: Seeds | None = None
    noise_draws: PositiveInt | None = None
    all_windows: bool | None = None
    optional: bool = False  # Run only under `include-optional`, or if `--only` names it.

    def __post_init__(self) -> None:
        if (self.command is None) == (self.run is None):
            raise ValueError("A system needs either `command` or `run`")
        if self.run and (self.options or self.task or self.seeds or self.noise_draws or self.all_windows):
            raise ValueError("An external `run` takes only a `name`")


class PublishedSpec(PublishedTable, forbid_unknown_fields=True):
    corpus: Origin | None = None  # Show the table only if the scored corpus has this origin.


class Plan(_Section):
    title: str
    systems: Annotated[list[SystemSpec], msgspec.Meta(min_length=1)] = msgspec.field(name="system")
    data: DataSection | None = None  # None selects the demo corpus.
    stand_in: bool = False
    notes: list[str] = []
    task: Task = "both"
    seeds: Seeds = msgspec.field(default_factory=lambda: [0])
    noise_draws: PositiveInt = DEFAULT_NOISE_DRAWS  # The minimum number of runs of a private system.
    public_part: Literal["shared", "per-seed"] = "shared"
    folds: FoldCount | None = None  # Cross-validate on `train`.
    all_windows: bool = False
    include_optional: bool = False
    options: dict[str, SystemOptions] = {}  # By command; shared by its systems.
    sample: dict[Literal["train", "test"], SampleSize] = {}
    evaluation: EvaluationConfig = EvaluationConfig()
    slices: dict[str, Path] = {}
    author_slices: dict[str, Path] = {}
    inversion: dict[str, OptionValue] | None = None  # The options of `fl invert`.
    published: list[PublishedSpec] = []
    statistics: Literal["peersman", "federated-espd"] | None = None  # The paper whose statistics to measure.

    @property
    def is_scored_on_training_set(self) -> bool:
        """Whether the scored conversations are held out of `train`."""
        return bool(self.folds or (self.data and self.data.holdout))

    def __post_init__(self) -> None:
        if data := self.data:
            if self.folds and (data.holdout or not data.train):
                raise ValueError("`folds` needs `train` under [data], and no `holdout`")
            if not self.folds and (bool(data.test) == bool(data.holdout) or not (data.test or data.train)):
                raise ValueError("Name either `test`, or `train` with `holdout` or `folds`")
            if data.holdout_count > 1 and (not data.holdout or data.holdout * data.holdout_count >= 1):
                raise ValueError("`holdout-count` needs `holdout`, and their product must be below 1")
        if self.folds and "test" in self.sample:
            raise ValueError("`folds` scores the training set, so sample `train`, not `test`")
        for system in self.systems:
            if system.command and self.data and not self.data.train:
                raise ValueError(f"{system.name!r} needs `train` under [data]")
            if len(set(seeds := system.seeds or self.seeds)) < len(seeds):
                raise ValueError("A seed is listed twice")
