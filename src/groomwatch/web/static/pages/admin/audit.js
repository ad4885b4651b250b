// The audit log, with filters and paging. The filters hold ids, so they are kept out of the page's URL.

import { requestJson } from "../../api.js";
import { createButton, createElement, createTable, createUserText, setChildren } from "../../dom.js";
import { formatUnixTime } from "../../format.js";
import { createField, createInlineForm, createInput } from "../../forms.js";

const PAGE_SIZE = 50;
const TEXT_FILTERS = { who: "Who", action: "Action", conversation: "Conversation", person: "Person" };

/** Return the Unix time of the local midnight that starts `date`, plus `dayOffset` days. */
function getMidnight(date, dayOffset) {
  const midnight = new Date(`${date}T00:00`);
  return midnight.setDate(midnight.getDate() + dayOffset) / 1000;
}

function buildFilters({ from, to, ...filters }) {
  return { ...filters, ...(from && { since: getMidnight(from, 0) }), ...(to && { until: getMidnight(to, 1) }) };
}

const createRow = (entry) => [
  createElement("span.muted", formatUnixTime(entry.at)),
  ...[entry.who, entry.action, entry.conversation, entry.person, entry.detail].map((text) => (text ? createUserText(text) : "")),
];

/** `cursors` has the `before` parameter of each page after the first, up to the one to show. */
async function showEntries(container, filters, cursors = []) {
  const query = new URLSearchParams({ ...filters, limit: PAGE_SIZE + 1 });
  if (cursors.length) query.set("before", cursors.at(-1));
  const entries = await requestJson("GET", `audit?${query}`);
  const pageEntries = entries.slice(0, PAGE_SIZE);
  if (!entries.length) return setChildren(container, createElement("p.muted", "No entries match."));
  const showNewer = () => showEntries(container, filters, cursors.slice(0, -1));
  const showOlder = () => showEntries(container, filters, [...cursors, pageEntries.at(-1).id]);
  setChildren(
    container,
    createElement(
      "div.buttons.pager",
      createButton("", "Newer", showNewer, { disabled: !cursors.length }),
      createElement("span.muted", `Page ${cursors.length + 1}`),
      createButton("", "Older", showOlder, { disabled: entries.length <= PAGE_SIZE }),
    ),
    createTable(["Time", "Who", "Action", "Conversation", "Person", "Detail"], pageEntries.map(createRow)),
  );
}

export async function showAuditLog(container) {
  const results = createElement("div");
  const fields = [
    Object.entries(TEXT_FILTERS).map(([name, label]) => createField(label, createInput(name))),
    createField("From", createInput("from", { type: "date" })),
    createField("To", createInput("to", { type: "date" })),
  ];
  setChildren(container, createInlineForm(fields, "Filter", (values) => showEntries(results, buildFilters(values))), results);
  await showEntries(results, {});
}
