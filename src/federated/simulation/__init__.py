"""The server round and the client simulator."""
