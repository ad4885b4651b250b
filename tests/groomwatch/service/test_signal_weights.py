"""The weights of single signals in the service. All chat is harmless, between adults."""

import pytest

TEXTS = ["add me on whatsapp", "can you send me a photo?", "we should meet up"]


@pytest.mark.parametrize("database", [None])
def test_restart_with_muted_signal_omits_it(start_service, tmp_path):
    records = [
        {"id": n, "conversation": "sale", "author": "ada", "text": text} for n, text in enumerate(TEXTS)
    ]
    client = start_service(signals=True)
    client.post_messages(records)
    assert "proposes_meeting" in client.get_queue()["sale"]["signals"]
    (path := tmp_path / "weights.toml").write_text("proposes_meeting = 0")
    entry = start_service(signals=True, weights=path).get_queue()["sale"]
    assert entry["signals"] == ["asks_image", "moves_platform"]
