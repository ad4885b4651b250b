"""The vocabulary of a model's support vectors."""

from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Ints


class SupportVocabulary:
    """Maps words to indices."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self._indices = {word: index for index, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words)

    def get_indices(self, words: Sequence[str]) -> Ints:
        """Return each word's index, or -1 if it is out of vocabulary."""
        return np.array([self._indices.get(word, -1) for word in words], np.int64)

    def to_bytes(self) -> Ints:
        """Serialize as newline-terminated UTF-8. No token contains a newline."""
        return np.frombuffer(
            "".join(f"{word}\n" for word in self.words).encode(errors="surrogatepass"), np.uint8
        )

    @classmethod
    def from_bytes(cls, data: Ints) -> SupportVocabulary:
        return cls(data.tobytes().decode(errors="surrogatepass").split("\n")[:-1])
