import time

import pytest

from groomwatch.database.repositories import daily_counts

pytestmark = pytest.mark.browser


def test_overview_page_plots_and_exports_daily_counts(client, open_desk):
    with client.service.store.begin_transaction() as connection:
        for age_days in range(1, 21):
            counts = {"messages": 100 * age_days, "scored_messages": 100, "signal:asks_age": 2}
            counts |= {"queued": age_days % 7, "cleared": age_days % 5, "confirmed": age_days % 2}
            counts |= {"language_checks": 10, "language:Finnish": 1}
            daily_counts.add_counts(connection, time.time() - age_days * 86_400, counts)
    client.post_messages(
        [{"id": 1, "conversation": name, "author": "ada", "text": "secret"} for name in "ab"]
    )
    client.get_queue()
    client.post_verdict("a", "cleared")

    tab = open_desk(path="overview")
    tab.wait_for_text(".charts", "21,002 messages")
    assert tab.get_texts(".key-figures strong") == ["1", "under a minute", "under a minute", "–"]
    assert tab.get_texts(".charts > :nth-child(4) .value") == ["1", "0", "0", "0", "0", "0"]
    assert "20 of 200 conversations" in tab.get_text(".charts")
    heights = tab.run_script(
        "return [...document.querySelectorAll(arguments[0])].map((bar) => bar.getBBox().height)",
        ".charts > :first-child rect",
    )
    assert heights == pytest.approx(
        [0] * 9 + [age_days / 20 for age_days in range(20, 0, -1)] + [0.001], abs=1e-4
    )
    tab.assert_layout_fits("overview")

    tab.open_page("overview?from=2020-01-01&to=2020-01-02")
    tab.wait_for_text(".charts", "2020-01-02")
    tab.click_button("Export CSV")
    assert tab.read_download("statistics-2020-01-01-2020-01-02.csv").count("\n") == 3
