"""The options of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from chatcore.errors import InputError
from chatcore.extras import require_extra
from chatcore.options import Options, Seed
from chatcore.text.lexicon import Lexicon

Solver = Literal["builtin", "libsvm"]


@dataclass(frozen=True, kw_only=True)
class Pan12Config(Options):
    """The options of `pan12 train`."""

    preset: Literal["paper", "tuned"] = "paper"
    lexicon: str | None = None  # A directory of word lists, or "none". None is the built-in lexicon.
    solver: Solver = "builtin"  # The SVM solver of the paper preset.
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.solver == "libsvm":
            if self.preset != "paper":
                raise InputError("--solver libsvm does not apply to --preset tuned, only to --preset paper.")
            require_extra("libsvm", "--solver libsvm")
        self.load_lexicon()  # Rejects an invalid lexicon before the corpus is read.

    def load_lexicon(self) -> Lexicon | None:
        """Load the selected lexicon, or return None if `lexicon` is "none"."""
        if self.lexicon == "none":
            return None
        return Lexicon.load(None if self.lexicon is None else Path(self.lexicon))
