// The overview page: the backlog, and the statistics of a range of days.

import { downloadFile, requestJson } from "../api.js";
import { createBarChart, createColumnChart } from "../charts.js";
import { createButton, createElement, setChildren } from "../dom.js";
import { formatCount, formatDuration, formatName, formatNumber, formatPercent } from "../format.js";
import { createField, createInlineForm, createInput } from "../forms.js";
import { navigateTo } from "../router.js";

const sortByValue = (values) => Object.entries(values).sort(([, first], [, second]) => second - first);

/** Convert counts that are cumulative by upper bound, in seconds, to one labelled row for each interval. */
function buildHistogramRows(cumulativeCounts, total) {
  const bounds = cumulativeCounts.map(([bound]) => formatDuration(Number(bound)));
  const counts = [0, ...cumulativeCounts.map(([, count]) => count), total];
  const labels = [`Up to ${bounds[0]}`, ...bounds.slice(1).map((bound, index) => `${bounds[index]} to ${bound}`), `Over ${bounds.at(-1)}`];
  return labels.map((label, index) => [label, counts[index + 1] - counts[index]]);
}

function createKeyFigures({ backlog, totals, reports }) {
  const figures = [
    [formatNumber(backlog.entries), "in the queue now"],
    [backlog.oldest_seconds === null ? "–" : formatDuration(backlog.oldest_seconds), "longest wait now"],
    [totals.reviewed ? formatDuration(totals.review_seconds / totals.reviewed) : "–", "mean time to review"],
    [
      reports.confirmed ? `${formatNumber(reports.already_queued)} of ${formatNumber(reports.confirmed)}` : "–",
      "confirmed reports were already queued",
    ],
  ];
  const createFigure = ([value, label]) => createElement("div.card", createElement("strong", value), createElement("p.muted", label));
  return createElement("div.key-figures", figures.map(createFigure));
}

function createCharts({ backlog, totals, days, signal_rates: signalRates }) {
  const dates = Object.keys(days);
  const buildSeries = (field, name = field) => ({ name, values: dates.map((date) => days[date][field]) });
  const waitingWithin = Object.entries(backlog.older_than).map(([bound, count]) => [bound, backlog.entries - count]);
  const languages = sortByValue(totals.unsupported_languages);
  const unsupportedCount = languages.reduce((sum, [, count]) => sum + count, 0);
  return createElement(
    "div.charts",
    createColumnChart("Messages per day", dates, [buildSeries("messages")]),
    createColumnChart("Queue entries per day", dates, [buildSeries("queued", "entries")]),
    createColumnChart("Verdicts per day", dates, [buildSeries("cleared"), buildSeries("confirmed")]),
    createBarChart("Age of the backlog", "Entries now, by time in the queue.", buildHistogramRows(waitingWithin, backlog.entries)),
    createBarChart(
      "Time to review",
      "Entries, by time from the queue to a verdict.",
      buildHistogramRows(Object.entries(totals.reviewed_within), totals.reviewed),
    ),
    createBarChart(
      "Unsupported languages",
      `${formatNumber(unsupportedCount)} of ${formatCount(totals.language_checks, "conversation")} checked. The signals may miss these.`,
      languages,
    ),
    createBarChart(
      "Signal rates",
      `As a share of ${formatCount(totals.scored_messages, "scored message")}.`,
      sortByValue(signalRates).map(([name, rate]) => [formatName(name), rate]),
      formatPercent,
    ),
  );
}

async function show(container, { query }) {
  const statistics = await requestJson("GET", `stats?${query}`);
  const { first_day: from, last_day: to } = statistics;
  const exportCsv = () => downloadFile(`statistics-${from}-${to}.csv`, "GET", `stats.csv?${new URLSearchParams({ from, to })}`);
  const fields = [
    createField("From (UTC)", createInput("from", { type: "date", value: from, required: true })),
    createField("To", createInput("to", { type: "date", value: to, required: true })),
  ];
  setChildren(
    container,
    createElement("div.title", createElement("h1", "Overview"), createButton("", "Export CSV", exportCsv)),
    createInlineForm(fields, "Show", (range) => navigateTo(`overview?${new URLSearchParams(range)}`)),
    createKeyFigures(statistics),
    createCharts(statistics),
  );
}

export const overviewPage = { name: "overview", title: "Overview", show };
