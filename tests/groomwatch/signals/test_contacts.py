import pytest

from groomwatch.signals.contacts import find_contact_details


@pytest.mark.parametrize(
    "text",
    [
        "+44 7700 900456",
        "(202) 555-0188",
        "it's 07700 900456, any time",
        "06 39 98 12 34",
        "text me on 2025550188",
        "my number is 555 0188",
        "２０２-５５５-０１８８",
        "write to robin.k@example.org.",
        "robin at gmail dot com",
        "my snap is robin_k42",
        "insta: @robink",
        "add me @robink on telegram",
        "robin#4821",
        "t.me/robink",
        "join https://discord.gg/abc123",
        "https://chat.whatsapp.com/AbC123",
        "https://www.instagram.com/robin.k/",
    ],
)
def test_find_contact_details_contact_fires(text):
    assert find_contact_details([text]).tolist() == [True]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "https://example.org/item/2025550188",
        "https://www.instagram.com/p/AbC123/",
        "https://about.me/robin",
        "call me on 2026-03-14",
        "call me at 10:30 on 14.03.2026",
        "it sold for $1,250,000.00",
        "the population is 8336817",
        "order number 202-555-0188",
        "the helpdesk is 1-800-555-0188",
        "ping 192.168.100.200",
        "git clone git@example.org:robin/site.git",
        "npm install left-pad@1.3.0",
        'validate("robin@example.org")',
        "@robin_42 thanks",
        "discord is down again",
        "see issue #4821",
    ],
)
def test_find_contact_details_other_identifier_does_not_fire(text):
    assert find_contact_details([text]).tolist() == [False]
