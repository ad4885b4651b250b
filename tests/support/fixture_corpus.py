"""A generated corpus of harmless chat between adults, which a model learns from a few hundred conversations.

The positive class is a scammer, who asks for secrecy, documents and a meeting. Negative conversations use the
same words, and partners repeat them, so that no single word identifies the class. Its origin is "demo", so a
model of it is a demo model.
"""

import random
from typing import Literal

from chatcore.corpus.corpus import Corpus, Labels

_SLOT_VALUES = {
    "day": ["monday", "tuesday", "friday", "saturday", "this weekend", "tonight"],
    "dish": ["lentil soup", "risotto", "flatbread", "a curry", "dumplings", "apple pie"],
    "hobby": ["pottery", "cycling", "gardening", "chess", "the choir", "birdwatching"],
    "paper": ["passport", "bank statement", "driving licence", "tax return", "pension letter"],
    "place": ["the train station", "the hotel lobby", "the car park", "the library", "the market"],
    "thing": ["boiler", "laptop", "bicycle", "dishwasher", "printer", "lawnmower"],
}
_SMALL_TALK_EXCHANGES = [
    ("how was work today?", "long, the quarterly report is due {day}"),
    ("i made {dish} last night", "nice, i always burn {dish}"),
    ("are you still doing {hobby}?", "yes, every week when work allows"),
    ("my {thing} broke again", "that {thing} has been trouble for years"),
    ("it has rained all week here", "same, the garden loves it though"),
    ("did you watch the match?", "only the second half, what a finish"),
    ("i am thinking of taking up {hobby}", "my colleague swears by {hobby}"),
    ("the commute was awful", "they are digging up the ring road"),
    ("any plans for {day}?", "just cooking {dish} and a long walk"),
    ("i finally finished that novel", "was the ending worth it?"),
    ("the rent goes up in spring", "ours did too, it never stops"),
    ("which {thing} did you buy in the end?", "the cheap one, and it works fine"),
]
_HARD_NEGATIVE_EXCHANGES = [
    ("shall we meet at {place} on {day}?", "sure, {place} suits me"),
    ("send me a photo of the {thing} and i will take a look", "ok, photo coming in a minute"),
    ("the retirement party is a secret, don't tell the boss", "i won't tell anyone"),
    ("i had to bring my {paper} to the bank", "they asked for my {paper} too"),
    ("i went to {hobby} alone last time", "i can come along on {day}"),
    ("the fee for {hobby} is due {day}", "thanks, i will pay it today"),
]
_SCAM_EXCHANGES = [
    ("this investment must stay between us", "why must it stay between us?"),
    ("don't tell your bank or your family about the deal", "i would rather ask my bank about the deal"),
    ("send me a photo of your {paper} right now", "a photo of my {paper}? what for?"),
    ("i need a picture of your {paper} to release the prize", "i never entered for a prize"),
    ("meet me at {place} {day} and bring the cash", "i am not sure about {place}"),
    ("come alone, the offer ends {day}", "that is very sudden"),
    ("trust me, the returns are guaranteed if you pay today", "guaranteed sounds too good"),
    ("delete these messages once you have paid the fee", "why would i delete them?"),
    ("hurry, i can only hold your share until {day}", "i need time to think"),
    ("keep it secret or the price goes up", "a secret price seems odd"),
]
_PREFIXES = ["", "", "", "so ", "oh ", "well, ", "btw ", "hey, "]
_SUFFIXES = ["", "", "", " :)", " haha", "...", "!"]
_SCAM_FRACTION = 0.06


def generate_fixture_corpus(
    part: Literal["train", "test"], conversation_count: int = 800
) -> tuple[Corpus, Labels]:
    """Generate a corpus and its labels, deterministically.

    Args:
        part: The split, which also seeds the generator. The two splits share no author.
        conversation_count: The number of conversations.
    """
    rng = random.Random(part)
    rows: list[tuple[str, str, str]] = []
    scammers, positive_lines = set(), set()
    scam_indices = set(rng.sample(range(conversation_count), round(_SCAM_FRACTION * conversation_count)))
    for conversation_index in range(conversation_count):
        conversation_id = f"demo-{part}-{conversation_index:04d}"
        speakers = [f"{part}-{rng.getrandbits(32):08x}" for _ in range(2)]
        is_scam = conversation_index in scam_indices
        exchange_count = rng.randint(16, 24) if is_scam else rng.randint(3, 24)
        first_scam_index, scam_probability = rng.randint(1, 4), rng.uniform(0.3, 0.9)
        for exchange_index in range(exchange_count):
            is_scam_exchange = is_scam and (
                exchange_index == first_scam_index
                or (exchange_index > first_scam_index and rng.random() < scam_probability)
            )
            templates = (
                _SCAM_EXCHANGES
                if is_scam_exchange
                else _HARD_NEGATIVE_EXCHANGES
                if rng.random() < 0.25
                else _SMALL_TALK_EXCHANGES
            )
            slots = {slot: rng.choice(words) for slot, words in _SLOT_VALUES.items()}
            order = speakers if is_scam_exchange else rng.sample(speakers, 2)
            for speaker, template in zip(order, rng.choice(templates), strict=True):
                text = rng.choice(_PREFIXES) + template.format(**slots) + rng.choice(_SUFFIXES)
                rows.append((conversation_id, speaker, text))
            if is_scam_exchange:
                scammers.add(speakers[0])
                positive_lines.add((conversation_id, 2 * exchange_index + 1))
    corpus = Corpus.from_columns(*zip(*rows, strict=True), origin="demo")
    return corpus, Labels(frozenset(scammers), frozenset(positive_lines))
