// Erases a person, after a dry run shows what that removes.

import { requestJson } from "../../api.js";
import { createAsyncButton, createButton, createElement, createUserText, setChildren, showDialog } from "../../dom.js";
import { formatCount, formatNumber } from "../../format.js";
import { createField, createInlineForm, createInput } from "../../forms.js";
import { navigateTo } from "../../router.js";

const COUNT_LABELS = {
  messages: "Their messages",
  conversations: "Conversations in which they wrote",
  conversations_deleted: "Conversations deleted entirely",
  conversations_renamed: "Conversations renamed",
  messages_received: "Messages that lose their recipient",
  verdicts: "Verdicts",
  notes: "Notes",
  reports: "Reports",
  corrections: "Corrections",
  warnings: "Warnings",
  webhook_events: "Undelivered webhook events",
  audit_entries: "Audit entries that lose their id",
  age_records: "Age records",
};

const requestErasure = (userId, options) =>
  requestJson("DELETE", `authors/${encodeURIComponent(userId)}?${new URLSearchParams(options)}`);

function createReport(report) {
  const counts = Object.entries(COUNT_LABELS);
  return [
    createElement("dl.counts", counts.map(([field, label]) => [createElement("dt", label), createElement("dd", formatNumber(report[field]))])),
    report.models.length > 0 &&
      createElement("p.notice", `These models were trained on their messages. Replace and delete them: ${report.models.join(", ")}.`),
  ];
}

function createConfirmedCases(conversationIds, forceCheckbox) {
  const createLink = (conversation) =>
    createButton(".link", createUserText(conversation), () => navigateTo("queue", { state: { conversation } }));
  return createElement(
    "div.notice",
    createElement("p", `They took part in ${formatCount(conversationIds.length, "confirmed case")}. Erasure may destroy evidence, so first export what you must keep.`),
    createElement("ul", conversationIds.map((id) => createElement("li", createLink(id)))),
    createElement("p", createElement("label", forceCheckbox, " Erase them from confirmed cases too")),
  );
}

async function eraseUser(container, userId, force) {
  const question = createElement("p", "Erase ", createUserText(userId), "? This cannot be undone, and pauses ingestion while the database is rewritten.");
  if ((await showDialog("Erase this person", question, { cancel: "Cancel", erase: "Erase" })) !== "erase") return;
  const report = await requestErasure(userId, { force });
  const scrubNotice = !report.scrubbed && createElement("p.notice", "The rows are deleted, but the database's files are not rewritten yet. That is retried every five minutes.");
  setChildren(container, createElement("section.card", createElement("h2", "Erased ", createUserText(userId)), createReport(report), scrubNotice));
}

async function showPreview(container, userId) {
  setChildren(container);
  const report = await requestErasure(userId, { dry_run: true });
  const needsForce = report.confirmed_conversations.length > 0;
  const forceCheckbox = createInput("force", { type: "checkbox", onchange: () => (button.disabled = !forceCheckbox.checked) });
  const button = createAsyncButton(".primary", "Erase…", "Erasing…", () => eraseUser(container, userId, forceCheckbox.checked));
  button.disabled = needsForce;
  setChildren(
    container,
    createElement(
      "section.card",
      createElement("h2", "Erasing ", createUserText(userId), " would affect"),
      createReport(report),
      needsForce && createConfirmedCases(report.confirmed_conversations, forceCheckbox),
      button,
    ),
  );
}

export function showErasure(container) {
  const results = createElement("div", { ariaLive: "polite" });
  const field = createField("The person's id", createInput("user", { required: true }));
  setChildren(
    container,
    createElement("p.muted", "A preview changes nothing. Erasure does not reach backups or exported cases."),
    createInlineForm(field, "Preview", ({ user }) => showPreview(results, user)),
    results,
  );
}
