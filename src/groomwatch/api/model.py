"""A trained model of any family: loading, prediction, calibration, scanning and live warnings."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from chatcore.corpus.corpus import Corpus
from chatcore.detection.calibration import calibrate_alert_rate
from chatcore.detection.detector import Detector
from chatcore.detection.model_files import MODEL_FILE, ModelInfo
from chatcore.errors import InputError, convert_file_errors
from chatcore.evaluation.prediction import Task, predict
from chatcore.options import OpenUnitFloat, validate_option
from chatcore.readers.options import SplitName
from chatcore.storage.outputs import write_directory_atomically
from chatcore.streaming.conversation_state import InMemoryStateStore
from groomwatch.api import (
    DEFAULT_IDLE_DAYS,
    DEFAULT_MAX_FPR,
    DEFAULT_MAX_OPEN,
    AnyPath,
    AuthorLabels,
    ColumnSpec,
)
from groomwatch.api.runs import Run
from groomwatch.api.watcher import Watcher
from groomwatch.model_loading import load_detector
from groomwatch.reading import read, resolve_labels

if TYPE_CHECKING:
    from chatcore.readers.ages import MinorsSource
    from groomwatch.api.local_watcher import LocalWatcher
    from groomwatch.ranking.queue import ReviewQueue

_log = logging.getLogger(__name__)


@convert_file_errors()
def load(
    model: AnyPath | None,
    *,
    encoder: AnyPath | None = None,
    cache: bool | AnyPath | None = False,
    allow_demo: bool = False,
) -> Model:
    """Load a model directory of either family.

    Args:
        model: The directory. With None, `scan` and `watch(local_user=)` use the signals alone.
        encoder: The encoder's directory, for a model that was trained with one: a model stores no path.
        cache: Where to store embeddings, which are as sensitive as the text: a directory, True for the
            user's cache directory, None for `GROOMWATCH_CACHE` if that is set, or False for no storage.
        allow_demo: Let a model that was trained on the demo corpus scan or watch other data.
    """
    if model is None:
        return Model(None, "no model", allow_demo)
    detector = load_detector(
        Path(model),
        cache=validate_option("cache", cache, bool | str | None),
        encoder=validate_option("encoder", encoder, str | None),
    )
    return Model(detector, str(model), allow_demo)


def get_encoder_directory(encoder: AnyPath | None) -> Path | None:
    """Return the `encoder` to `load` a model with, given the `--encoder` of `scan` or `serve`.

    That option selects the signals' encoder. A model records a named encoder itself, so only a directory
    applies to it.
    """
    return Path(encoder) if encoder and Path(encoder).is_dir() else None


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model, as `train` and `load` return it."""

    detector: Detector | None
    name: str
    allow_demo: bool = False

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def info(self) -> ModelInfo:
        """The contents of `model.json`: the family, preset, thresholds and privacy guarantee."""
        return self.trained_detector.info

    @convert_file_errors()
    def predict(
        self,
        corpus: Any,
        *,
        task: Task = "both",
        all_windows: bool = False,
        name: str | None = None,
        columns: ColumnSpec = (),
        encoding: str | None = None,
    ) -> Run:
        """Run the model over a corpus, to `evaluate` or `save` what it flags.

        Args:
            corpus: Anything that `read` accepts. Of a directory or zip with two splits, the test split.
            task: "authors" flags authors and their lines, "early" scores windows for warnings, or "both".
            all_windows: Also score the windows that cannot change a warning, which sweeps need.
            name: The run's name in reports. The default is the model's name.
            columns: A table's columns, as for `read`.
            encoding: The files' encoding, as for `read`.
        """
        detector = self.trained_detector
        validate_option("task", task, Task)
        loaded_corpus = read(corpus, columns=columns, encoding=encoding)
        self._warn_on_corpus_mismatch(loaded_corpus)
        run = predict(detector, loaded_corpus, task, all_windows=all_windows)
        return Run.from_run_data(replace(run, name=name or self.name))

    @convert_file_errors()
    def calibrate(
        self,
        corpus: Any,
        *,
        authors: AuthorLabels = None,
        verdicts: Any = None,
        max_fpr: float | None = None,
        alert_rate: float | None = None,
        columns: ColumnSpec = (),
        encoding: str | None = None,
    ) -> Model:
        """Return a copy whose false-positive rate or alert rate is bounded, with 95% confidence.

        Args:
            corpus: Validation data, disjoint from the training and test data. Anything that `read`
                accepts. Of a directory or zip with two splits, the test split.
            authors: Its target authors, as ids or a file, unless the corpus has labels.
            verdicts: Instead of `authors`, verdicts as for `train`. The length penalty is refitted.
            max_fpr: The maximum fraction of negative conversations with a warning. The default is 0.01.
            alert_rate: Instead of labels and `max_fpr`, the maximum fraction of all conversations with a
                warning. The length penalty is refitted.
            columns: A table's columns, as for `read`.
            encoding: The files' encoding, as for `read`.
        """
        from groomwatch.api.calibration import calibrate_on_labels

        detector = self.trained_detector
        if alert_rate is None:
            rate = validate_option("max_fpr", DEFAULT_MAX_FPR if max_fpr is None else max_fpr, OpenUnitFloat)
        elif any(option is not None for option in (authors, verdicts, max_fpr)):
            raise InputError(
                "--alert-rate uses no labels; give it without --authors, --verdicts and --max-fpr."
            )
        else:
            rate = validate_option("alert_rate", alert_rate, OpenUnitFloat)
        loaded_corpus = read(corpus, columns=columns, encoding=encoding)
        if alert_rate is not None:
            return replace(self, detector=calibrate_alert_rate(detector, loaded_corpus, rate))
        option = "--authors, or give --verdicts or --alert-rate" if authors is None else "--authors"
        labels = resolve_labels(loaded_corpus, authors, verdicts=verdicts, option=option)
        return replace(self, detector=calibrate_on_labels(detector, loaded_corpus, labels, rate))

    @convert_file_errors()
    def save(self, folder: AnyPath, *, force: bool = False) -> None:
        """Write a model directory for `load` and the commands, readable only by its owner.

        Args:
            folder: The directory to create.
            force: Replace a model that Groomwatch wrote there. Any other content is an error.
        """
        with write_directory_atomically(Path(folder), MODEL_FILE, force) as staging_directory:
            self.trained_detector.save(staging_directory)

    @convert_file_errors()
    def scan(
        self,
        *sources: Any,
        columns: ColumnSpec = (),
        part: SplitName = "test",
        encoding: str | None = None,
        minors: "MinorsSource | None" = None,
        **options: Any,
    ) -> "ReviewQueue":
        """Return the review queue, most urgent first. The arguments are the options of `groomwatch scan`.

        Args:
            *sources: Anything that `read` accepts, or several paths.
            columns: A table's columns, as for `read`.
            part: The split to read from a directory or zip that holds both.
            encoding: The files' encoding, as for `read`.
            minors: Who is a minor, as for `read`.
            **options: Any of the following.

                by: "conversation", or "account" for one entry per user.
                top: The number of entries. If fewer are queued, the highest-ranked others follow.
                verdicts: A verdict file or a list of dicts. Reviewed conversations are excluded, until new
                    messages give a new reason.
                weights: A TOML file of stage weights.
                lexicon: A directory of word lists, which replace the built-in ones.
                examples: A directory of your own `<signal>.toml` files.
                encoder: The signals' encoder, as a name or a directory.
                signals: False ranks by word lists alone, and needs no encoder. With a model, only the model
                    then queues conversations, which is faster.
                show_text: Give each line its text, and each entry its `transcript`.
                timelines: Give each entry its `timeline`.
                engine: "local", or "ray" for the Ray cluster in RAY_ADDRESS.
        """
        from groomwatch.ranking.scanning import scan_source

        if not sources:
            raise InputError("`scan` needs at least one source.")
        source = sources[0] if len(sources) == 1 else sources
        read_options = {"columns": columns, "part": part, "encoding": encoding}
        return scan_source(
            source, read_options, self.detector, self.check_demo_usage, self.name, minors=minors, **options
        )

    @overload
    def watch(self, *, max_open: int = ..., idle_days: float = ...) -> Watcher: ...

    @overload
    def watch(
        self,
        *,
        local_user: str | int,
        minor: bool = ...,
        state: AnyPath | None = ...,
        node: AnyPath | None = ...,
        encoder: AnyPath | None = ...,
        max_open: int = ...,
        idle_days: float = ...,
    ) -> LocalWatcher: ...

    @convert_file_errors()
    def watch(
        self,
        *,
        local_user: str | int | None = None,
        minor: bool = False,
        state: AnyPath | None = None,
        node: AnyPath | None = None,
        encoder: AnyPath | None = None,
        max_open: int = DEFAULT_MAX_OPEN,
        idle_days: float = DEFAULT_IDLE_DAYS,
    ) -> "Watcher | LocalWatcher":
        """Return a watcher, which processes live messages and warns where `predict` would.

        Args:
            local_user: The id of the device's user. The watcher then warns that user about the messages of
                others, and needs no model. The next four options require it.
            minor: Whether that user is under 18, which makes warnings more sensitive.
            state: A directory that keeps the conversations' states across restarts.
            node: A federated node's directory. Each verdict is stored there, with its messages.
            encoder: The signals' encoder, as a name or a directory.
            max_open: The maximum number of conversations in memory. The longest idle is evicted first.
            idle_days: A conversation is evicted after this many days without a message.
        """
        if not (max_open >= 1 and idle_days > 0):
            raise InputError(
                f"max_open and idle_days must be above zero, but are {max_open} and {idle_days}."
            )
        if local_user is not None:
            from groomwatch.api.local_watcher import create_local_watcher

            return create_local_watcher(
                self.detector,
                self.check_demo_usage,
                local_user,
                minor=minor,
                state=state,
                node=node,
                encoder=encoder,
                max_open=max_open,
                idle_days=idle_days,
            )
        if minor or state or node or encoder:
            raise InputError("minor, state, node and encoder require local_user.")
        return Watcher(
            InMemoryStateStore(self.trained_detector, max_open, idle_days * 86_400), self.check_demo_usage
        )

    def check_demo_usage(self, conversations: Iterable[str]) -> None:
        """Raise an `InputError` if a demo model is applied to other data without `allow_demo`.

        Args:
            conversations: The ids of the conversations. The demo corpus's start with "demo-".
        """
        if self.detector is None or self.allow_demo or self.info.trained_on != "demo":
            return
        if not all(name.startswith("demo-") for name in conversations):
            raise InputError(
                f"{self.name} is a demo model, so what it flags in other data means nothing; "
                "pass --allow-demo (in Python, allow_demo=True) to run it anyway."
            )

    @property
    def trained_detector(self) -> Detector:
        """The detector. Raises an `InputError` if the model is `load(None)`."""
        if self.detector is None:
            raise InputError(
                "Only `scan` and `watch(local_user=)` work without a model; pass a model directory to `load`."
            )
        return self.detector

    def _warn_on_corpus_mismatch(self, corpus: Corpus) -> None:
        trained_on = self.info.trained_on
        origins = {trained_on, corpus.origin}
        if trained_on == "demo" and corpus.origin != "demo":
            _log.warning("This is a demo model: what it flags in other data means nothing.")
        if "panc" in origins and origins & {"pan12-train", "pan12-test"}:
            _log.warning(
                "PANC's negatives come from both PAN12 sets, so this model has seen part of this corpus."
            )
