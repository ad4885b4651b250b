"""`pan12 train` and `pan12 predict` against a direct implementation with NLTK and LIBSVM.

Our time covers the whole command. The peer's excludes interpreter start-up, imports and writing results.
Its prediction is linear in the messages, so it runs on every eighth conversation, and its time is scaled.

usage: svm.py STANDINS_DIR [usual|large]

`usual` is the default. `large` takes over half an hour, since LIBSVM's training time cannot be scaled.
"""

import gzip
import io
import random
import re
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from libsvm.svmutil import svm_load_model, svm_predict, svm_train
from nltk.tokenize import TweetTokenizer
from timing import CLI_COMMAND, get_standins_directory, print_comparison, run_cli, time_call

from chatcore.arrays import compute_offsets
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import tokenize
from pan12.loading import load_pan12_detector
from pan12.paper.vocabulary import SupportVocabulary
from pan12.svm.libsvm_solver import convert_libsvm_model

LARGE_SUPPORT_VECTOR_COUNT = 30_000
PEER_CONVERSATION_STRIDE = 8
PEER_SAMPLE_SIZE = 5_000  # The posts that the peer scores with the large model.
MEMORY_TEST_MESSAGE_COUNT = 2_000_000


def read_peer_posts(path):
    """Return (conversation, author, tokens) for each non-empty message."""
    tokenizer, posts = TweetTokenizer(preserve_case=False), []
    for _, element in ET.iterparse(io.BytesIO(gzip.decompress(path.read_bytes()))):
        if element.tag == "conversation":
            for message in element:
                if text := " ".join(message.findtext("text").split()):
                    posts.append((element.get("id"), message.findtext("author"), tokenizer.tokenize(text)))
            element.clear()
    return posts


def build_vector(tokens, vocabulary):
    return {vocabulary.setdefault(token, len(vocabulary) + 1): 1 for token in tokens}


def filter_users(posts, directory):
    """Return the words of each author with a lexicon hit, or of all authors if `directory` is None."""
    lines = [
        line
        for path in (directory.glob("*.txt") if directory else ())
        for line in path.read_text().splitlines()
    ]
    patterns = [f" {line} ".replace("* ", "") for line in lines if line and not line.startswith("#")]
    words, passed = defaultdict(set), set()
    for _, author, tokens in posts:
        words[author].update(tokens)
        if author not in passed:
            spaced = f" {' '.join(tokens).lower()} "
            if not patterns or any(needle in spaced for needle in patterns):
                passed.add(author)
    return {author: sorted(tokens) for author, tokens in words.items() if author in passed}


def train_peer(path, targets, lexicon):
    posts, by_author, vocabulary = read_peer_posts(path), defaultdict(list), {}
    for _, author, tokens in posts:
        by_author[author].append(tokens)
    eligible = [author for author, author_values in by_author.items() if len(author_values) >= 10]
    random.Random(0).shuffle(eligible)
    x = [tokens for author in eligible if author in targets for tokens in by_author[author]]
    positives = len(x)
    for author in eligible:
        if author not in targets and len(x) < 2 * positives:
            x += by_author[author]
    options, users = "-q -c 32 -g 0.0078125 -b 1", filter_users(posts, lexicon)
    y = [1] * positives + [-1] * (len(x) - positives)
    post_model = svm_train(y, [build_vector(tokens, vocabulary) for tokens in x], options)
    y = [1 if author in targets else -1 for author in users]
    return (
        post_model,
        svm_train(y, [build_vector(tokens, vocabulary) for tokens in users.values()], options),
        vocabulary,
    )


def predict_probabilities(model, texts, vocabulary):
    values = svm_predict([], [build_vector(tokens, vocabulary) for tokens in texts], model, "-q -b 1")[2]
    return [row[model.get_labels().index(1)] for row in values]


def predict_peer(path, post_model, user_model, vocabulary, lexicon):
    """Return the flagged authors, the posts, and the post model's run time in seconds."""
    posts, author_values = read_peer_posts(path), defaultdict(list)
    seconds, values = time_call(
        predict_probabilities, post_model, [tokens for *_, tokens in posts], vocabulary
    )
    for (_, author, _), value in zip(posts, values, strict=True):
        author_values[author].append(value)
    users = filter_users(posts, lexicon)
    user = dict(zip(users, predict_probabilities(user_model, users.values(), vocabulary), strict=True))
    flagged = {a for a in user if 0.73 * user[a] + 0.27 * np.mean(sorted(author_values[a])[-10:]) >= 0.5}
    flagged_by_conversation = defaultdict(set)
    for conversation, author, _ in posts:
        if author in flagged:
            flagged_by_conversation[conversation].add(author)
    for authors in flagged_by_conversation.values():
        if len(authors) > 1:
            flagged -= {a for a in authors if user[a] < max(0.75, *(user[b] for b in authors))}
    return flagged, posts, seconds


def convert_to_libsvm(svm, path):
    """Convert `svm` by writing a LIBSVM model file to `path`."""
    order, positives = np.argsort(svm.weights < 0, kind="stable"), int(np.sum(svm.weights >= 0))
    rows = np.split(svm.vectors.items + 1, svm.vectors.offsets[1:-1])
    path.write_text(
        f"svm_type c_svc\nkernel_type rbf\ngamma 0.0078125\nnr_class 2\ntotal_sv {len(order)}\n"
        f"rho {-svm.bias!r}\nlabel 1 -1\nprobA {-svm.platt[0]!r}\nprobB {-svm.platt[1]!r}\n"
        f"nr_sv {positives} {len(order) - positives}\nSV\n"
        + "".join(f"{svm.weights[i]:.17g} {' '.join(f'{j}:1' for j in rows[i])}\n" for i in order)
    )
    return svm_load_model(str(path))


def convert_from_libsvm(model, width):
    rows = [[index - 1 for index in row if index > 0] for row in model.get_SV()]
    vectors = SparseSets(
        np.array([i for row in rows for i in row], np.int32), compute_offsets(list(map(len, rows))), width
    )
    return convert_libsvm_model(model, vectors)


def save_peer_detector(detector, post_model, user_model, vocabulary, directory):
    """Save the peer's models in our format, since our scorer gives LIBSVM's decision values much faster."""
    posts, users = (convert_from_libsvm(model, len(vocabulary)) for model in (post_model, user_model))
    directory.mkdir(exist_ok=True)
    replace(detector, vocabulary=SupportVocabulary(list(vocabulary)), posts=posts, users=users).save(
        directory
    )


def write_conversation_sample(source, path):
    """Write a regular sample of the conversations. Return the ratio of all messages to those written."""
    markup = gzip.decompress(source.read_bytes())
    conversations = re.findall(rb"(?s)<conversation .*?</conversation>", markup)
    sample = b"\n".join([b"<conversations>", *conversations[::PEER_CONVERSATION_STRIDE], b"</conversations>"])
    path.write_bytes(gzip.compress(sample))
    return markup.count(b"<message ") / sample.count(b"<message ")


def enlarge_detector(detector, posts):
    """Pad the post model with random posts as low-weight support vectors.

    Scoring then costs as much as with a trained model of that size, which no stand-in corpus produces.
    """
    svm, known_items = detector.posts, {word: i for i, word in enumerate(detector.vocabulary.words)}
    extra = random.Random(0).sample(posts, LARGE_SUPPORT_VECTOR_COUNT - len(svm.weights))
    rows = [
        sorted({known_items.setdefault(token, len(known_items)) for token in tokens}) for *_, tokens in extra
    ]
    items = np.append(svm.vectors.items, np.array([i for row in rows for i in row], np.int32))
    vectors = SparseSets(items, compute_offsets([*svm.vectors.sizes, *map(len, rows)]), len(known_items))
    noise = np.random.default_rng(0).normal(0, 0.1, len(rows))
    larger = replace(svm, vectors=vectors, weights=np.append(svm.weights, noise - noise.mean()))
    return replace(detector, vocabulary=SupportVocabulary(list(known_items)), posts=larger)


def build_libsvm_vocabulary(detector):
    return {word: number for number, word in enumerate(detector.vocabulary.words, 1)}


def compute_max_difference(detector, svm, model, texts):
    """Return the maximum absolute difference between our decision values and LIBSVM's."""
    tokens, vocabulary = tokenize(texts), build_libsvm_vocabulary(detector)
    our_result = svm.compute_decisions(
        SparseSets.from_tokens(tokens), detector.vocabulary.get_indices(tokens.words)
    )
    x = [build_vector(TweetTokenizer(preserve_case=False).tokenize(text), vocabulary) for text in texts]
    return np.abs(our_result - np.ravel(svm_predict([], x, model, "-q")[2])).max()


def compute_f05(flagged, targets):
    return 1.25 * len(flagged & targets) / (0.25 * len(targets) + len(flagged))


def measure_peak_megabytes(*args):
    """Return a command's peak RSS. A small process launches it, since a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return (
        int(subprocess.check_output([sys.executable, "-c", script, *CLI_COMMAND, *map(str, args)]))
        * 1024
        / 1e6
    )


def write_copies(source, path):
    """Repeat `source` under new ids until it has two million messages, and return the message count."""
    body = gzip.decompress(source.read_bytes()).split(b"<conversations>")[1].split(b"</conversations>")[0]
    copies = -(-MEMORY_TEST_MESSAGE_COUNT // body.count(b"<message "))
    with path.open("wb") as file:
        file.write(b"<conversations>")
        for copy in range(copies):
            file.write(body.replace(b' id="', b' id="%d' % copy).replace(b"<author>", b"<author>%d" % copy))
        file.write(b"</conversations>")
    return copies * body.count(b"<message ")


def main(work_directory):
    data = get_standins_directory() / "persuasion"
    train, test, lexicon = data / "train.xml.gz", data / "test.xml.gz", data / "lexicon"
    training_targets, targets = (
        set((data / f"{part}-authors.txt").read_text().split()) for part in ("train", "test")
    )

    def time_training(preset):
        options = ["--authors", data / "train-authors.txt", "--lexicon", lexicon, "--preset", preset]
        return run_cli("pan12", "train", train, *options, "-o", work_directory / preset, "--force")[0]

    def time_prediction(model, corpus=test):
        seconds, _ = run_cli(
            "pan12", "predict", work_directory / model, corpus, "-o", work_directory / "run", "--force"
        )
        return seconds, set((work_directory / "run" / "authors.txt").read_text().split())

    for preset in ("paper", "tuned"):  # The first run after installation compiles the kernels.
        run_cli("pan12", "train", "--preset", preset, "-o", work_directory / preset)
        run_cli("pan12", "predict", work_directory / preset)
    training_seconds, tuned_training_seconds = time_training("paper"), time_training("tuned")
    (prediction_seconds, flagged) = time_prediction("paper")
    (tuned_prediction_seconds, _) = time_prediction("tuned")
    print_comparison("tuned train beside paper", tuned_training_seconds, training_seconds, 0.5)
    print_comparison("tuned predict beside paper", tuned_prediction_seconds, prediction_seconds, 0.5)

    detector = load_pan12_detector(work_directory / "paper")
    models = [
        convert_to_libsvm(svm, work_directory / "model.txt") for svm in (detector.posts, detector.users)
    ]
    scale = write_conversation_sample(test, sample_path := work_directory / "sample.xml.gz")
    peer, (peer_flagged, posts, post_seconds) = time_call(
        predict_peer, sample_path, *models, build_libsvm_vocabulary(detector), lexicon
    )
    sample = [tokens for *_, tokens in random.Random(0).sample(posts, PEER_SAMPLE_SIZE)]
    texts = [" ".join(tokens) for tokens in sample[:2_000]]
    users = [" ".join(texts[i : i + 10]) for i in range(0, len(texts), 10)]
    max_difference = max(
        compute_max_difference(detector, detector.posts, models[0], texts),
        compute_max_difference(detector, detector.users, models[1], users),
    )
    is_equal = time_prediction("paper", sample_path)[1] == peer_flagged
    check = f"Same {len(peer_flagged)} authors: {is_equal}; decision values within {max_difference:.1e}."
    print_comparison(
        f"pan12 predict, {len(detector.posts.weights):,} support vectors",
        prediction_seconds,
        scale * peer,
        10,
        check,
    )

    large = enlarge_detector(detector, posts)
    (work_directory / "large").mkdir()
    large.save(work_directory / "large")
    model = convert_to_libsvm(large.posts, work_directory / "model.txt")
    peer += (
        time_call(predict_probabilities, model, sample, build_libsvm_vocabulary(large))[0]
        * len(posts)
        / PEER_SAMPLE_SIZE
        - post_seconds
    )
    check = f"Decision values within {compute_max_difference(large, large.posts, model, texts[:500]):.1e}."
    print_comparison(
        f"pan12 predict, {LARGE_SUPPORT_VECTOR_COUNT:,} support vectors",
        time_prediction("large")[0],
        scale * peer,
        50,
        check,
    )

    peer, trained = time_call(train_peer, train, training_targets, lexicon)
    save_peer_detector(detector, *trained, work_directory / "peer")
    peer_trained_flagged = time_prediction("peer")[1]
    check = (
        f"F0.5 {compute_f05(flagged, targets):.3f} against {compute_f05(peer_trained_flagged, targets):.3f}."
    )
    print_comparison("pan12 train", training_seconds, peer, 5, check)

    count = write_copies(test, work_directory / "many.xml")
    for preset in ("paper", "tuned"):
        peak = measure_peak_megabytes(
            "pan12",
            "predict",
            work_directory / preset,
            work_directory / "many.xml",
            "-o",
            work_directory / "run",
            "--force",
        )
        print(f"pan12 predict, {preset}, {count:,} messages: {peak:,.0f} MB (limit 2,000)", flush=True)


def benchmark_large_training(work_directory):
    """Time training on `setback`, which yields about as many support vectors as expected for PAN12."""
    data = get_standins_directory() / "setback"
    train, test = data / "train.xml.gz", data / "test.xml.gz"
    training_targets, targets = (
        set((data / f"{part}-authors.txt").read_text().split()) for part in ("train", "test")
    )

    def evaluate_model(model):
        run_cli(
            "pan12",
            "predict",
            work_directory / model,
            test,
            "-o",
            work_directory / "run",
            "--task",
            "authors",
            "--force",
        )
        return compute_f05(set((work_directory / "run" / "authors.txt").read_text().split()), targets)

    options = ["--authors", data / "train-authors.txt", "--lexicon", "none"]
    our_result = run_cli("pan12", "train", train, *options, "-o", work_directory / "ours")[0]
    peer, trained = time_call(train_peer, train, training_targets, None)
    detector = load_pan12_detector(work_directory / "ours")
    save_peer_detector(detector, *trained, work_directory / "peer")
    check = f"F0.5 {evaluate_model('ours'):.3f} against {evaluate_model('peer'):.3f}."
    print_comparison(
        f"pan12 train, {len(detector.posts.weights):,} support vectors", our_result, peer, 5, check
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[2:] or ["usual"]:
            {"usual": main, "large": benchmark_large_training}[name](Path(directory))
