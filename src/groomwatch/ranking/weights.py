"""The weight of each grooming stage, and of single signals."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from chatcore.arrays import Floats
from chatcore.errors import InputError
from groomwatch.ranking import BUILTIN_WEIGHTS_FILE
from groomwatch.signals.ages import SAYS_MINOR
from groomwatch.signals.finder import Signal

MAX_WEIGHT = 1_000_000


def load_weights(
    path: Path | None, stages: Sequence[str], signals: Sequence[Signal] = ()
) -> dict[str, float]:
    """Return the weight of each of `stages`, and of the signals that the file at `path` names.

    Args:
        path: A TOML file of overrides, or None. A stage that it omits has its built-in weight, or else 1.
        stages: The names of the stages in use.
        signals: The signals in use.
    """
    builtin_weights = tomllib.loads(BUILTIN_WEIGHTS_FILE.read_text(encoding="utf-8"))
    weights = {stage: builtin_weights.get(stage, 1) for stage in stages}
    if path is None:
        return weights
    try:
        overrides = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not UTF-8 TOML with lines such as `approach = 10`: {error}.") from None
    signal_names = [signal.name for signal in signals if signal.name != SAYS_MINOR]
    names_by_folded_name = {name.casefold(): name for name in [*signal_names, *stages]}
    for name, weight in overrides.items():
        if name.casefold() not in names_by_folded_name:
            raise InputError(
                f"{path} sets a weight for the unknown stage or signal {name!r}; the stages are "
                f"{', '.join(stages)}, and the signals with a weight are {', '.join(signal_names) or 'none'}."
            )
        if type(weight) not in (int, float) or not 0 <= weight <= MAX_WEIGHT:
            raise InputError(f"{path}: the weight of {name} is not a number from 0 to {MAX_WEIGHT:,}.")
        weights[names_by_folded_name[name.casefold()]] = weight
    return weights


def get_signal_weights(indicators: Sequence[Signal], weights: Mapping[str, float]) -> Floats:
    """Return each indicator's weight: that of its definition, times its entry in `weights` if it has one.

    An entry whose name is both a stage's and a signal's applies to the stage.
    """
    stages = {indicator.stage for indicator in indicators}
    return np.array(
        [each.weight * (1 if each.name in stages else weights.get(each.name, 1)) for each in indicators],
        float,
    )
