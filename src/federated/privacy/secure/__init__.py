"""Secure aggregation with two aggregators, as in Prio and the IETF's DAP. It has had no outside review.

The server gets each node's masked update, and the helper gets the mask's seed. Each adds the full noise to
the sum, so the guarantee holds if either is honest.
"""
