"""Warnings on live messages: conversation state, deduplication and the state-store protocol."""
