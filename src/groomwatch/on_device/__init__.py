"""Warnings for the user of one device, about the messages that they receive."""
