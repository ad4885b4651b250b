"""Groomwatch finds online grooming in chat logs early, for a person to review.

corpus = groomwatch.read("train.jsonl")
model = groomwatch.train(corpus, authors=ids, family="pan12", preset="tuned")
report = groomwatch.evaluate([model.predict("test.jsonl")], "test.jsonl", authors=test_ids)
for entry in model.scan("chats.csv"):
    print(entry.conversation, entry.author, entry.score)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chatcore.errors import InputError
    from groomwatch.api.evaluation import Report, evaluate
    from groomwatch.api.local_watcher import LocalWatcher
    from groomwatch.api.model import Model, load
    from groomwatch.api.runs import Run
    from groomwatch.api.training import train
    from groomwatch.api.watcher import Watcher
    from groomwatch.export.bundle import export_bundle
    from groomwatch.reading import read

__all__ = [
    "InputError",
    "LocalWatcher",
    "Model",
    "Report",
    "Run",
    "Watcher",
    "evaluate",
    "export_bundle",
    "load",
    "read",
    "train",
]

# Each name is imported when it is first used, so that `groomwatch --help` does not import NumPy.
_MODULES = {
    "InputError": "chatcore.errors",
    "LocalWatcher": "groomwatch.api.local_watcher",
    "Model": "groomwatch.api.model",
    "Report": "groomwatch.api.evaluation",
    "Run": "groomwatch.api.runs",
    "Watcher": "groomwatch.api.watcher",
    "evaluate": "groomwatch.api.evaluation",
    "export_bundle": "groomwatch.export.bundle",
    "load": "groomwatch.api.model",
    "read": "groomwatch.reading",
    "train": "groomwatch.api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
