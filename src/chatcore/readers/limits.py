"""Input limits. They are far above real use, and input is rejected as soon as it exceeds one."""

MAX_MESSAGE_CHARACTERS = 1_000_000  # In one message's text.
MAX_LINE_BYTES = 8_000_000  # In one line of a text file, or in XML between two start tags.
MAX_ID_CHARACTERS = 1_000  # In a conversation id or an author id.
MAX_SHEET_CELLS = 50_000_000  # In one workbook sheet: non-empty rows times non-empty columns.
MAX_XML_DEPTH = 64
MAX_ZIP_DEPTH = 2  # PAN12 is a zip of zips.
MAX_EXPANDED_BYTES = 8 * 2**30
MAX_EXPANSION_RATIO = 200  # Expanded size over compressed size. Chat logs have about 5.
MIN_RATIO_CHECKED_BYTES = 32 * 2**20  # Smaller content may have any expansion ratio.


def compute_max_expanded_size(compressed_size: int) -> int:
    """Return the bytes that `compressed_size` compressed bytes may expand to."""
    return max(MIN_RATIO_CHECKED_BYTES, MAX_EXPANSION_RATIO * compressed_size)
