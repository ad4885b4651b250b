// The corrections page: an admin previews the reviewers' corrections, applies them, and can undo that.

import { requestJson } from "../api.js";
import { createAsyncButton, createButton, createElement, createTable, createUserText, getElement, setChildren, showStatus } from "../dom.js";
import { formatCount, formatName, formatUnixTime } from "../format.js";
import { navigateTo } from "../router.js";

const MAX_BATCH_SIZE = 3000; // The service's limit.
const MAX_RANK_CHANGES = 50;

const createCaseLink = (conversation) =>
  createButton(".link", createUserText(conversation), () => navigateTo("queue", { state: { conversation } }));

/** A button that re-renders the page after its request. A failure may mean that the page was out of date. */
const createRequestButton = (classes, label, successMessage, ...request) =>
  createAsyncButton(classes, label, "Working…", () => requestJson(...request).then(() => showStatus(successMessage)).finally(renderPage));

function createCorrectionTable(corrections, isPending) {
  const rows = corrections.map(({ id, conversation, line, signal, kind, reviewer, at }) => [
    createElement("span", createCaseLink(conversation), `, line ${line}`),
    `${formatName(signal)}: ${kind}`,
    `${reviewer}, ${formatUnixTime(at)}`,
    ...(isPending ? [createRequestButton(".link", "Discard", "The correction is discarded.", "DELETE", `corrections/${id}`)] : []),
  ]);
  return createTable(["Message", "Signal", "Marked by", ...(isPending ? [""] : [])], rows);
}

function createPreview(preview, pending) {
  const formatRank = (rank) => (rank === null ? "Not queued" : `Rank ${rank}`);
  const isMove = ({ before, after }) => before !== null && after !== null;
  const changes = preview.rank_changes.toSorted((first, second) => isMove(first) - isMove(second));
  const countMissing = (key) => changes.filter((change) => change[key] === null).length;
  const ineffective = pending.filter(({ id }) => preview.ineffective_ids.includes(id));
  const ids = pending.map(({ id }) => id);
  return [
    createElement("h2", "If they are applied"),
    createElement("p", createElement("strong", `${formatCount(countMissing("before"), "conversation")} would enter the queue, and ${countMissing("after")} would leave it.`),
      ` Entries: ${preview.queued_before} now, and ${preview.queued_after} after.`),
    createElement("p.muted", preview.is_complete ? "Measured on the whole store: " : "Measured on a sample, the corrected, top-ranked and newest conversations: ",
      `${formatCount(preview.messages, "message")} in ${formatCount(preview.conversations, "conversation")}.`),
    preview.firing_changes.map(({ signal, before, after }) =>
      createElement("p", `“${formatName(signal)}” would fire on ${formatCount(after, "message")}, and now fires on ${before}.`)),
    ineffective.map(({ conversation, line }) =>
      createElement("p.notice", "The correction in ", createUserText(conversation), `, line ${line}, would have no effect on its message.`)),
    changes.length > 0 && createTable(["Conversation", "Now", "After"], changes.slice(0, MAX_RANK_CHANGES).map(
      ({ conversation, before, after }) => [createCaseLink(conversation), formatRank(before), formatRank(after)])),
    changes.length > MAX_RANK_CHANGES && createElement("p.muted", `${changes.length - MAX_RANK_CHANGES} more changes are not shown.`),
    createElement("p", createRequestButton(".primary", `Apply ${formatCount(ids.length, "correction")}`,
      "Applied. The stored messages are being scored again.", "POST", "corrections/batches", { ids })),
  ];
}

function createPendingCard(pending) {
  const preview = createElement("div", { id: "correction-preview" });
  const showPreview = async () =>
    setChildren(preview, createPreview(await requestJson("POST", "corrections/preview", { ids: pending.map(({ id }) => id) }), pending));
  return createElement(
    "section.card",
    createElement("h2", "Pending"),
    createElement("p", "Reviewers mark a signal on a message as wrong or missed. That adapts the signal only once it is applied here."),
    pending.length === 0
      ? createElement("p.muted", "No correction is pending.")
      : [createCorrectionTable(pending, true), createElement("p", createAsyncButton("", "Preview the queue", "Scoring…", showPreview)), preview],
  );
}

function createBatchCard([batch, corrections]) {
  return createElement(
    "section.card.batch",
    createElement("div.title", createElement("h2", `Batch ${batch}`), createElement("span.tag.info", "Applied")),
    createCorrectionTable(corrections, false),
    createElement("p", createRequestButton("", `Undo batch ${batch}`, "Undone. Its corrections are pending again.", "DELETE", `corrections/batches/${batch}`)),
  );
}

async function renderPage() {
  const corrections = await requestJson("GET", "corrections");
  const pending = corrections.filter(({ applied }) => !applied).slice(0, MAX_BATCH_SIZE);
  const batches = [...Map.groupBy(corrections.filter(({ applied }) => applied), ({ batch }) => batch)].sort(([first], [second]) => second - first);
  setChildren(getElement("corrections"), createElement("h1", "Corrections"), createPendingCard(pending), batches.map(createBatchCard));
}

export const correctionsPage = { name: "corrections", title: "Corrections", isAdminOnly: true, show: renderPage };
