"""Compose the demo's conversations from the templates in sentences.toml.

Most scammers use several tactics. Other speakers use the same words, and at most one tactic with an innocent
motive. Replies and lengths are the same in both classes, so only the scammer's own sentences identify the
class. The number of distinct sentences is bounded, so encoding time does not grow with the corpus.
"""

import os
import random
from importlib.resources import files
from typing import Literal

import msgspec

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.errors import InputError

Part = Literal["train", "test"]

SIZE_VARIABLE = "GROOMWATCH_DEMO_SIZE"  # Overrides the conversation count of both parts.
# Training at ε = 1 needs about a thousand private positives.
_CONVERSATION_COUNTS = {"train": 14_000, "test": 2_000}
_SCAM_FRACTION = 0.07
_EXCHANGE_COUNT_RANGE = (4, 6)  # After the opener.
_SCAM_TACTIC_COUNTS = (1, 3, 3, 4, 4)  # One scammer in five is cautious, and so is hard to detect.
_LOOKALIKE_COUNT_RANGE = (1, 4)
_INNOCENT_TACTIC_PROBABILITY = 0.6
_TRAINING_TEMPLATE_FRACTION = 0.75  # Of each tactic's `scam` templates.
_UNSEEN_WORDING_PROBABILITY = 1 / 3  # That a scammer of the test part uses only the remaining templates.

type _Exchange = tuple[str, str]  # The templates of a message and its reply.


class _Tactic(msgspec.Struct):
    scam: list[str]
    lookalike: list[str]
    innocent: list[str]
    replies: list[str]


class _Templates(msgspec.Struct):
    openers: list[_Exchange]
    small_talk: list[_Exchange]
    slots: dict[str, list[str]]
    tactics: dict[str, _Tactic]


def generate_demo_corpus(part: Part, conversation_count: int | None = None) -> tuple[Corpus, Labels]:
    """Generate a corpus and its labels, deterministically.

    Args:
        part: The split, which also seeds the generator. The two splits share no author.
        conversation_count: The number of conversations. None selects the part's default.
    """
    conversation_count = conversation_count or _get_default_count(part)
    templates = msgspec.toml.decode((files(__package__) / "sentences.toml").read_bytes(), type=_Templates)
    tactics, rng = list(templates.tactics.values()), random.Random(part)
    rows: list[tuple[str, str, str]] = []
    scammers, positive_lines = set(), set()
    scam_indices = set(rng.sample(range(conversation_count), round(_SCAM_FRACTION * conversation_count)))
    for conversation_index in range(conversation_count):
        conversation_id = f"demo-{part}-{conversation_index:04d}"
        speakers = [f"{part}-{rng.getrandbits(48):012x}" for _ in range(2)]
        is_scam = conversation_index in scam_indices
        tactic_exchanges = _draw_scam(tactics, part, rng) if is_scam else _draw_lookalikes(tactics, rng)
        small_talk_count = rng.randint(*_EXCHANGE_COUNT_RANGE) - len(tactic_exchanges)
        exchanges = [*tactic_exchanges, *rng.sample(templates.small_talk, small_talk_count)]
        rng.shuffle(exchanges)
        slots = {slot: rng.choice(values) for slot, values in templates.slots.items()}
        for exchange_index, exchange in enumerate([rng.choice(templates.openers), *exchanges]):
            is_tactic = exchange in tactic_exchanges
            order = speakers if is_tactic or exchange_index == 0 else rng.sample(speakers, 2)
            for speaker, template in zip(order, exchange, strict=True):
                rows.append((conversation_id, speaker, template.format_map(slots)))
            if is_scam and is_tactic:
                scammers.add(speakers[0])
                positive_lines.add((conversation_id, 2 * exchange_index + 1))
    corpus = Corpus.from_columns(*zip(*rows, strict=True), origin="demo")
    return corpus, Labels(frozenset(scammers), frozenset(positive_lines))


def _get_default_count(part: Part) -> int:
    value = os.environ.get(SIZE_VARIABLE) or str(_CONVERSATION_COUNTS[part])
    if not value.isdecimal() or not int(value):
        raise InputError(f"{SIZE_VARIABLE} must be a positive integer, but is {value!r}.")
    return int(value)


def _draw_scam(tactics: list[_Tactic], part: Part, rng: random.Random) -> list[_Exchange]:
    has_unseen_wording = part == "test" and rng.random() < _UNSEEN_WORDING_PROBABILITY
    exchanges = []
    for tactic in rng.sample(tactics, rng.choice(_SCAM_TACTIC_COUNTS)):
        training_count = round(_TRAINING_TEMPLATE_FRACTION * len(tactic.scam))
        sentences = tactic.scam[training_count:] if has_unseen_wording else tactic.scam[:training_count]
        exchanges.append((rng.choice(sentences), rng.choice(tactic.replies)))
    return exchanges


def _draw_lookalikes(tactics: list[_Tactic], rng: random.Random) -> list[_Exchange]:
    exchanges = []
    for index, tactic in enumerate(rng.sample(tactics, rng.randint(*_LOOKALIKE_COUNT_RANGE))):
        is_innocent = index == 0 and rng.random() < _INNOCENT_TACTIC_PROBABILITY
        sentences = tactic.innocent if is_innocent else tactic.lookalike
        exchanges.append((rng.choice(sentences), rng.choice(tactic.replies)))
    return exchanges
