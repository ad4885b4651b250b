"""Read a plan from TOML, with the plans that it extends."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from chatcore.errors import InputError
from chatcore.storage.input_protection import protect_input
from groomwatch.benchmark.plan import Plan

BUILTIN_PLANS_DIRECTORY = Path(__file__).parent / "plans"
DATA_PLACEHOLDER = "{data}"

_DATA_PATH_KEYS = ("train", "train-authors", "test", "test-authors", "test-lines", "slices", "author-slices")
_PATH_KEYS = (*_DATA_PATH_KEYS, "run", "public", "public-authors", "verdicts")
_PATH_OR_NAME_KEYS = ("lexicon", "encoder")


def list_builtin_plans() -> list[str]:
    return sorted(path.stem for path in BUILTIN_PLANS_DIRECTORY.glob("*.toml"))


def read_plan(name: str, data: Path | None = None) -> Plan:
    """Read and validate a plan.

    Args:
        name: The path of a TOML file, or the name of a built-in plan.
        data: The path that replaces `{data}` in the plan's paths.
    """
    path = _find_plan(name, Path())
    content = _read_toml(path, _PathResolver(data))
    try:
        return msgspec.convert(content, Plan, dec_hook=lambda kind, value: kind(value))
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}.") from None


def read_plan_text(name: str) -> str:
    """Return the TOML text of the plan file or built-in plan `name`."""
    return _read_text(_find_plan(name, Path()))


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def _find_plan(name: str, directory: Path) -> Path:
    if (directory / name).is_file():
        return directory / name
    if name in list_builtin_plans():
        return BUILTIN_PLANS_DIRECTORY / f"{name}.toml"
    raise InputError(f"{name} is neither a file nor a built-in plan ({', '.join(list_builtin_plans())}).")


class _PathResolver:
    """Resolves a plan's paths to absolute ones."""

    def __init__(self, data: Path | None) -> None:
        self.data, self.is_data_used = data, False

    def resolve(self, value: Any, plan: Path, key: str = "") -> Any:
        if isinstance(value, dict):
            return {k: self.resolve(v, plan, key if key.endswith("slices") else k) for k, v in value.items()}
        if isinstance(value, list):
            return [self.resolve(item, plan, key) for item in value]
        if not isinstance(value, str) or key not in _PATH_KEYS + _PATH_OR_NAME_KEYS:
            return value
        if value.startswith(DATA_PLACEHOLDER):
            if self.data is None:
                raise InputError(
                    f"{plan} needs --data, the path that replaces {DATA_PLACEHOLDER} in {value}."
                )
            self.is_data_used = True
            path = Path(f"{self.data.absolute()}{value.removeprefix(DATA_PLACEHOLDER)}")
        else:
            path = (plan.parent / Path(value).expanduser()).absolute()
            if key in _PATH_OR_NAME_KEYS and not path.exists():
                return value
        protect_input(path)
        return str(path)


def _read_toml(path: Path, resolver: _PathResolver, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the plan's TOML merged over the plan that it `extends`. `descendants` detects cycles."""
    if path.resolve() in descendants:
        raise InputError(f"{path} extends itself.")
    try:
        content = resolver.resolve(tomllib.loads(_read_text(path)), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    if "extends" in content:
        base = _read_toml(
            _find_plan(str(content.pop("extends")), path.parent), resolver, (*descendants, path.resolve())
        )
        content = _merge_tables(base, content)
    if not descendants and resolver.data is not None and not resolver.is_data_used:
        raise InputError(f"{path} has no {DATA_PLACEHOLDER} in its paths, so --data does not apply.")
    return content


def _merge_tables(base: Any, overrides: Any) -> Any:
    if isinstance(base, dict) and isinstance(overrides, dict):
        return base | {key: _merge_tables(base.get(key), value) for key, value in overrides.items()}
    return overrides
