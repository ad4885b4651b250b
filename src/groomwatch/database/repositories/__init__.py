"""The queries, in one module for each aggregate.

Each function takes an open connection, so that its caller controls the transaction. A `key` is the store's
integer primary key, and an `id` is the platform's string identifier.
"""
