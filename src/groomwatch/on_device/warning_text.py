"""What a warning says to the device's user, who may be a child. It describes messages and accuses nobody."""

from collections.abc import Sequence

TITLE = "Take a moment to think"
# Each says "seems", because a signal can be wrong.
SIGNAL_TEXTS = {
    "asks_age": "A message seems to ask how old you are.",
    "asks_alone": "A message seems to ask if you are alone, or who can see your messages.",
    "asks_image": "A message seems to ask for a photo or video.",
    "asks_location": "A message seems to ask where you live or where you are.",
    "asks_secrecy": "A message seems to ask you to keep a secret or delete messages.",
    "flatters": "A message seems to praise how you look, or call you special.",
    "isolates": "A message seems to turn you against your friends or family.",
    "moves_platform": "A message seems to be about swapping contact details or moving to another app.",
    "offers_gift": "A message seems to offer you money or a gift.",
    "pressures": "A message seems to push you, or make you feel bad for saying no.",
    "proposes_meeting": "A message seems to ask you to meet in person.",
}
MODEL_TEXT = "Some messages look like ones that other people have reported."
ADVICE = (
    "This may be nothing, and you have done nothing wrong. You don't have to reply, and you can always "
    "say no. If something feels off, talk to someone you trust."
)


def list_reasons(signals: Sequence[str], model_warns: bool) -> list[str]:
    """Return a sentence for each of `signals`, followed by one for the model if it warns."""
    return [SIGNAL_TEXTS[name] for name in signals] + [MODEL_TEXT] * model_warns
