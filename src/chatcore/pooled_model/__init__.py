"""The multiple-instance model of both tuned presets: per-message evidence, pooled over a conversation.

The presets differ only in their message features and in who holds the training data.
"""
