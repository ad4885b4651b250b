"""What the training commands do when no corpus is named: train and evaluate on the demo corpus."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

import groomwatch
from chatcore.errors import InputError
from groomwatch.cli import options

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Corpus, Labels

CONTROL_NAME = "public data only"
# Small enough that the private data has much to add, and large enough to set a threshold for a 1% FPR.
DEMO_PUBLIC_FRACTION = 0.04
# The conversation count where a transformer runs on every window, or is fine-tuned.
SMALL_DEMO_SIZE = 800

# The settings that a control shares with its private run.
_CONTROL_SETTINGS = (
    *("preset", "encoder", "public", "public_authors", "public_share", "public_seed", "paper_split"),
    *("max_fpr", "seed", "engine", "cache", "columns", "encoding"),
)


def train_on_demo(family: str, **settings: Any) -> groomwatch.Model:
    """Train on the demo's training part. A federated run without public data gets a default."""
    if settings.pop("authors", None) or settings.get("verdicts"):
        raise InputError("--authors and --verdicts require the CORPUS argument.")
    return _fit_model(family, settings, *options.load_demo_corpus("train", _select_size(family, settings)))


def evaluate_on_demo(family: str, model: groomwatch.Model, settings: Mapping[str, Any]) -> None:
    """Print the scores of a model from `train_on_demo` and, if it is private, those of its control."""
    size = _select_size(family, settings)
    corpus, labels = options.load_demo_corpus("test", size)
    runs = [model.predict(corpus, name=model.info.family)]
    is_private = family == "federated" and settings["mode"] == "federated" and settings["dp"] != "none"
    if is_private and (control := _train_control(settings, size)):
        runs.append(control.predict(corpus, name=CONTROL_NAME))
    print_scores(runs, corpus, labels)
    if is_private:
        click.echo(f"\nTo learn more from the private data, {suggest_option(settings)}.")


def print_scores(runs: Sequence[groomwatch.Run], corpus: Corpus, labels: Labels) -> None:
    from groomwatch.reporting.text import render_summary

    click.echo(f"\n{render_summary(groomwatch.evaluate(runs, corpus, authors=labels))}".encode(), nl=False)


def suggest_option(settings: Mapping[str, Any]) -> str:
    """Return the change to a private run's `settings` that most reduces the effect of its noise."""
    if settings["preset"] == "paper":
        return "use --preset tuned, whose step size adapts to the noise"
    if settings["dp"] == "metric":
        return "use --dp dpfedavg, which adds noise to the sum of the updates and not to each embedding"
    if settings["dp"] == "dpsgd":
        # Secure aggregation adds two parties' noise, which is no gain over two clients.
        if settings["aggregation"] == "plain" and settings["clients"] not in (1, 2):
            return "add --aggregation secure, which adds noise to the sum and not to each client's update"
    elif settings["clients"]:
        return "omit --clients, so that the protected unit is a device and not a whole organisation"
    return "raise --epsilon, which weakens the guarantee, or use --dp none, which gives none"


def _select_size(family: str, settings: Mapping[str, Any]) -> int | None:
    is_slow = family == "finetune" or (family == "federated" and settings.get("preset") == "paper")
    return SMALL_DEMO_SIZE if is_slow else None


def _fit_model(family: str, settings: Mapping[str, Any], corpus: Corpus, labels: Labels) -> groomwatch.Model:
    has_public_data = settings.get("public") is not None or settings.get("public_share") is not None
    if family == "federated" and not has_public_data:
        is_paper = settings.get("preset") == "paper"
        settings = {
            **settings,
            **({"paper_split": True} if is_paper else {"public_share": DEMO_PUBLIC_FRACTION}),
        }
    return groomwatch.train(corpus, authors=labels, family=family, **settings)


def _train_control(settings: Mapping[str, Any], size: int | None) -> groomwatch.Model | None:
    """Return the model of the public data alone, or None if that data cannot train one."""
    from groomwatch.demo_corpus import generate_demo_corpus

    options.print_status(f"Training the control, “{CONTROL_NAME}”, which a private model must beat.")
    control_settings = {name: settings[name] for name in _CONTROL_SETTINGS} | {"mode": "warmup"}
    try:
        return _fit_model("federated", control_settings, *generate_demo_corpus("train", size))
    except InputError as error:
        options.print_status(f"There is no control: {error}")
        return None
