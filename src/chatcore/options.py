"""Configuration classes that validate their values, whether from the CLI, Python or a benchmark plan."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from chatcore.errors import InputError

PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max, description="a number above 0")]
OpenUnitFloat = Annotated[float, msgspec.Meta(gt=0, lt=1, description="between 0 and 1")]
Rate = Annotated[float, msgspec.Meta(gt=0, le=1, description="above 0 and at most 1")]
PositiveInt = Annotated[int, msgspec.Meta(ge=1, description="an integer above 0")]
Seed = Annotated[int, msgspec.Meta(ge=0, description="an integer from 0")]

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


def format_flag(option: str) -> str:
    """Return the command-line flag for `option`, such as `--public-share` for `public_share`."""
    return "--" + option.replace("_", "-")


def _describe_type(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1].description
    if get_origin(annotation) is Literal:
        return "one of " + ", ".join(get_args(annotation))
    if members := get_args(annotation):
        return " or ".join(_describe_type(member) for member in members if member is not NoneType)
    return _TYPE_DESCRIPTIONS.get(annotation, "a path")


def validate_option(option: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to the type `annotation`, or raise an `InputError` that names `option`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    for member in get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, member)
    raise InputError(f"{format_flag(option)} must be {_describe_type(annotation)}, not {value!r:.60}.")


@dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen dataclass whose fields are a command's options, each validated against its annotation."""

    def __post_init__(self) -> None:
        for option, annotation in get_type_hints(type(self), include_extras=True).items():
            if option in self.get_field_names():
                object.__setattr__(self, option, validate_option(option, getattr(self, option), annotation))

    @classmethod
    def get_field_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Create an instance. None selects an option's default, and an unknown option raises `InputError`."""
        if unknown := sorted(set(options) - set(cls.get_field_names())):
            raise InputError(
                f"There is no option {unknown[0]!r} here; there are {', '.join(cls.get_field_names())}."
            )
        return cls(**{option: value for option, value in options.items() if value is not None})
