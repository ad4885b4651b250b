import sys
import tomllib
from pathlib import Path

import pytest

from chatcore.errors import InputError
from chatcore.execution.hardware import is_gpu_available
from chatcore.extras import EXTRA_MODULES, require_extra

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("extra", EXTRA_MODULES)
def test_require_extra_with_missing_module_names_extra(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, EXTRA_MODULES[extra][0], None)
    with pytest.raises(
        InputError, match=rf"^--flag needs the `{extra}` extra: run pip install '.\[{extra}\]'"
    ):
        require_extra(extra, "--flag")


def test_extra_modules_are_declared_in_pyproject():
    assert EXTRA_MODULES.keys() <= PROJECT["optional-dependencies"].keys()


def test_all_extra_includes_every_other_extra():
    extras = PROJECT["optional-dependencies"]
    assert extras["all"] == [f"groomwatch[{','.join(sorted(extras.keys() - {'all', 'dev'}))}]"]


def test_is_gpu_available_without_torch_is_false(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert not is_gpu_available.__wrapped__()
