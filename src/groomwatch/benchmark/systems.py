"""Expand a plan's systems into validated variants, one per report row."""

import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from chatcore.errors import InputError
from groomwatch.api.trainers import get_trainer
from groomwatch.benchmark.plan import OptionValue, Plan, SystemSpec

RESET_VALUE = "default"  # As an option's value, resets an inherited option.
DATA_OPTIONS = ("verdicts", "public", "public_authors")  # Not fields of a trainer's config.

_RESERVED_OPTIONS = ("authors", "column", "columns", "encoding", "force", "format", "output", "seed")
_SYMBOLS = {"epsilon": "ε", "delta": "δ", "eta": "η"}
_MAX_SLUG_LENGTH = 60  # Characters; keeps a directory name within 255 bytes.


@dataclass(frozen=True)
class SystemVariant:
    """A system with one value for each option. An external run has no options."""

    name: str
    system: SystemSpec
    options: Mapping[str, Any]  # Keyword arguments of `groomwatch.train`.

    @property
    def slug(self) -> str:
        slug = "-".join(re.findall(r"[^\W_]+", self.name.lower())) or "system"
        return (
            slug
            if len(slug) <= _MAX_SLUG_LENGTH
            else f"{slug[:_MAX_SLUG_LENGTH]}-{zlib.crc32(slug.encode()):08x}"
        )

    @property
    def command(self) -> str:
        assert self.system.command is not None
        return self.system.command

    def build_config(self, seed: int) -> Any:
        options = {name: value for name, value in self.options.items() if name not in DATA_OPTIONS}
        return get_trainer(self.command).build_config(options | {"seed": seed})


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Prefix `subject` to the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def expand_variants(plan: Plan, only: Collection[str] = ()) -> list[SystemVariant]:
    """Return the plan's variants. Options are validated here, so that errors precede any training.

    Args:
        plan: The plan to expand.
        only: The names of the systems to keep, in any letter case. By default, all but the optional ones.
    """
    shared_options = {get_trainer(command): options for command, options in plan.options.items()}
    variants = []
    for system in _select_systems(plan, only):
        if system.command is None:
            variants.append(SystemVariant(system.name, system, {}))
            continue
        with prefix_errors(system.name):
            options = shared_options.get(get_trainer(system.command), {}) | system.options
            list_options = {key: values for key, values in options.items() if isinstance(values, list)}
            for values in product(*list_options.values()):
                combination = dict(zip(list_options, values, strict=True))
                name = ", ".join([system.name, *(_format_option(*pair) for pair in combination.items())])
                variants.append(
                    _validate_variant(
                        SystemVariant(name, system, convert_to_keywords(options | combination)), plan
                    )
                )
    slugs = [variant.slug for variant in variants]
    for variant in variants:
        if slugs.count(variant.slug) > 1:
            raise InputError(f"{variant.name!r} has the same directory name as another system; rename it.")
    return variants


def _select_systems(plan: Plan, only: Collection[str]) -> list[SystemSpec]:
    if not only:
        systems = [system for system in plan.systems if plan.include_optional or not system.optional]
        if not systems:
            raise InputError("Every system of the plan is optional; select one with --only.")
        return systems
    known_names = {system.name.casefold(): system.name for system in plan.systems}
    for name in only:
        if name.casefold() not in known_names:
            choices = ", ".join(map(repr, known_names.values()))
            raise InputError(f"--only {name!r} is not a system of the plan; choose from {choices}.")
    requested_names = {name.casefold() for name in only}
    return [system for system in plan.systems if system.name.casefold() in requested_names]


def set_lexicon(plan: Plan, lexicon: str) -> None:
    """Make each `pan12 train` system of `plan` use `lexicon`: a directory of word lists, or "none"."""
    value = lexicon if lexicon == "none" else str(Path(lexicon).absolute())
    pan12 = get_trainer("pan12")
    systems = [system for system in plan.systems if system.command and get_trainer(system.command) is pan12]
    if not systems:
        raise InputError("--lexicon does not apply, because the plan has no `pan12 train` system.")
    for system in systems:
        system.options = system.options | {"lexicon": value}


def convert_to_keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a plan's option names to Python keyword arguments, and drop those set to "default"."""
    keywords = {key.replace("-", "_"): value for key, value in options.items() if value != RESET_VALUE}
    if reserved := [key for key in keywords if key in _RESERVED_OPTIONS]:
        raise InputError(f"the benchmark sets --{reserved[0]} itself; remove it from the options.")
    if keywords.pop("no_cache", False):
        keywords["cache"] = False
    return keywords


def _format_option(key: str, value: OptionValue) -> str:
    path = Path(str(value))  # Paths are absolute by now, which is too long for a name.
    return f"{_SYMBOLS.get(key, key)} = {Path(*path.parts[-2:]) if path.is_absolute() else value}"


def _validate_variant(variant: SystemVariant, plan: Plan) -> SystemVariant:
    options = variant.options
    get_trainer(variant.command).validate_data_options(**{name: options.get(name) for name in DATA_OPTIONS})
    for name in DATA_OPTIONS:
        if name in options and not Path(str(options[name])).exists():
            raise InputError(f"{options[name]} does not exist.")
    draws_public_part = hasattr(variant.build_config(0), "public_seed") and "public" not in options
    if draws_public_part and plan.public_part == "shared":
        return SystemVariant(variant.name, variant.system, {"public_seed": 0, **options})
    return variant
