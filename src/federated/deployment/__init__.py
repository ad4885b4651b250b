"""Federated training on real nodes: Flower's SuperNodes behind a SuperLink."""
