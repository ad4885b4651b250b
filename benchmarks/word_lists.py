"""How often the queue's word lists hit harmless chat: python benchmarks/word_lists.py CHATS..."""

import sys

import numpy as np

import groomwatch
from chatcore.text.lexicon import Lexicon, load_scan_lexicon

STAGES = ("sexual_topic", "reframing")
MIN_LONG_CONVERSATION = 100  # Messages.


def main(paths):
    corpora = [groomwatch.read(path) for path in paths]
    is_long = np.concatenate([np.diff(corpus.offsets) >= MIN_LONG_CONVERSATION for corpus in corpora])
    print(f"{sum(map(len, corpora)):,} messages, {is_long.sum():,} long conversations")
    for name, lexicon in (("whole", Lexicon.load(None)), ("scan", load_scan_lexicon())):
        hits = [lexicon.match_stages(corpus.text) for corpus in corpora]
        by_conversation = np.vstack(
            [
                np.logical_or.reduceat(own, corpus.offsets[:-1])
                for own, corpus in zip(hits, corpora, strict=True)
            ]
        )
        for stage in STAGES:
            column = lexicon.stages.index(stage)
            message_rate, long_rate = (
                np.vstack(hits)[:, column].mean(),
                by_conversation[is_long, column].mean(),
            )
            print(f"{name:6}{stage:14}{message_rate:8.3%} of messages{long_rate:7.1%} of long conversations")


if __name__ == "__main__":
    main(sys.argv[1:])
