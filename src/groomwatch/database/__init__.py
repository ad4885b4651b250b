"""The database of `serve` and `watch --state`. No other package imports SQLAlchemy.

`store` opens connections and transactions, `schema` defines the tables, and `repositories` holds the queries.
"""
