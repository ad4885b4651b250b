import pytest

from chatcore.errors import InputError
from federated.deployment import response_padding


@pytest.mark.parametrize(
    ("work_seconds", "total_seconds"), [(0, 2), (0.15, 2), (1.9, 2), (2.1, 4), (3.9, 4), (4.1, 8)]
)
def test_pad_duration_pads_block_that_raises(fake_clock, caplog, work_seconds, total_seconds):
    with pytest.raises(OSError), response_padding.pad_duration(2):
        fake_clock.now += work_seconds
        raise OSError
    assert fake_clock.now == pytest.approx(total_seconds)
    assert ("reply_seconds" in caplog.text) == (total_seconds > 2)


def test_resolve_reply_seconds_below_minimum_raises():
    with pytest.raises(InputError, match="reply_seconds = 4 or more"):
        response_padding.resolve_reply_seconds(3 * response_padding.BYTES_PER_SECOND, 1)


def test_resolve_reply_seconds_returns_configured_value_or_minimum():
    byte_count = 3 * response_padding.BYTES_PER_SECOND
    assert response_padding.resolve_reply_seconds(byte_count, 3) == 3
    assert response_padding.resolve_reply_seconds(byte_count, None) == 4
