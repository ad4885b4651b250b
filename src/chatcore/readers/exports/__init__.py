"""The export formats of chat applications."""
