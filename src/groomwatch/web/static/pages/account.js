// The result of looking up an id: an account's page, or a redirect to the conversation with that id.

import { requestJson } from "../api.js";
import { createButton, createElement, createTable, createUserText, setChildren, showDialog } from "../dom.js";
import { formatCount, formatMessageTime, formatUnixTime } from "../format.js";
import { runDebounced } from "../review/debounce.js";
import { countVerdict, retrainRanking } from "../review/reranking.js";
import { createCaseLink, createMinorTag, createVerdictTag } from "../review/tags.js";
import { undoVerdicts } from "../review/undo.js";
import { createAccountHistory } from "../review/verdict_history.js";
import { navigateTo } from "../router.js";
import { loadSummary } from "../summary.js";

const STATUS_LABELS = { reported: "Reported", queued: "Queued", reviewed: "Reviewed", not_queued: "Not queued" };

function createAgeSource({ source, is_minor, time, conversation, line }) {
  const description = source === "record"
    ? `The platform's record: ${is_minor ? "under 18" : "adult"}`
    : ["Stated an age under 18 in ", createUserText(conversation), `, line ${line}`];
  return createElement("li", description, time && createElement("bdi.muted", ` · ${formatMessageTime(time)}`));
}

const createConversationRow = (conversation) => [
  createCaseLink(conversation),
  [STATUS_LABELS[conversation.status], conversation.verdict && [" ", createVerdictTag(conversation.verdict)]],
  conversation.messages,
  formatUnixTime(conversation.active_at),
];

/** Resolve to the response of POST /v1/desk/account-verdicts, or to null if the reviewer cancels. */
async function submitAccountVerdict(account, verdict) {
  const noteInput = createElement("input", { maxLength: 2000, autocomplete: "off" });
  const action = verdict === "confirmed" ? "Confirm" : "Clear";
  const content = [
    createElement("p", `This applies to ${formatCount(account.total, "conversation")} of `, createUserText(account.author),
      ". Those that need a review of their own are skipped, and listed afterwards."),
    verdict === "confirmed" && createElement("p.notice", "Each verdict names this account as the one whose conduct is the concern. ",
      "If you are unsure, review the conversations one by one."),
    createElement("label.field", "Note", noteInput),
  ];
  if (!(await showDialog(`${action} all conversations`, content, { "": "Cancel", submit: `${action} all` }))) return null;
  return requestJson("POST", "desk/account-verdicts", { author: account.author, verdict, note: noteInput.value, as_of: account.as_of });
}

function createVerdictCard(account, result, reloadPage) {
  const recordVerdict = (verdict) => runDebounced(async () => {
    const result = await submitAccountVerdict(account, verdict).catch(async (error) => {
      if (error.status === 409) await reloadPage();
      throw error;
    });
    if (!result) return;
    await reloadPage(result);
    if (countVerdict(verdict)) retrainRanking();
  });
  const undoAll = () => runDebounced(() => undoVerdicts(result.ids).then(() => reloadPage()));
  const createSkippedItem = ([id, reason]) => createElement("li.muted", "Skipped ", createUserText(id), `: ${reason}`);
  return createElement(
    "section.card",
    createElement("h2", "One verdict for all its conversations"),
    createElement(
      "div.buttons",
      createButton(".debounced", "Clear all…", () => recordVerdict("cleared")),
      !account.minor && createButton(".debounced", "Confirm all…", () => recordVerdict("confirmed")),
    ),
    result && [
      createElement("p.buttons", { role: "status" }, `Recorded ${formatCount(result.ids.length, "verdict")}.`,
        result.ids.length > 0 && createButton(".debounced", "Undo", undoAll)),
      createElement("ul", Object.entries(result.skipped).map(createSkippedItem)),
    ],
  );
}

/** `verdictResult` is the outcome of an account verdict that was just recorded. */
async function renderPage(container, route, verdictResult) {
  const { id, offset = 0, isSearch } = route.state;
  if (!verdictResult) setChildren(container);
  const [{ conversation, author: account }] = await Promise.all([id ? requestJson("POST", "desk/search", { id, offset }) : {}, loadSummary()]);
  if (container.hidden || history.state?.id !== id) return;
  if (isSearch && conversation && !account) return navigateTo(`queue/${conversation.handle}`, { replace: true });
  if (!account) {
    const explanation = id ? ["No conversation or account has the id ", createUserText(id), ". "] : "Enter an id in the search box. ";
    return setChildren(container, createElement("h1", "Not found"), createElement("p", explanation, "Ids must match exactly. Message text is not searched."));
  }
  const nextOffset = offset + account.conversations.length;
  const createPageButton = (label, offset) => createButton("", label, () => navigateTo("account", { state: { id, offset } }));
  setChildren(
    container,
    createElement("div.title", createElement("h1", "Account ", createUserText(account.author)), createMinorTag(account)),
    createElement("p.muted", `${formatCount(account.total, "conversation")} · named in ${formatCount(account.confirmed, "confirmed case")} · this look-up is recorded`),
    isSearch && conversation && createElement("p.notice", "A conversation has the same id: ", createCaseLink(conversation)),
    createElement("section.card", createElement("h2", "Age"),
      account.age_sources.length ? createElement("ul", account.age_sources.map(createAgeSource)) : createElement("p.muted", "Unknown.")),
    account.total > 0 && [
      createElement("h2.section-title", "Conversations"),
      createTable(["Conversation", "Status", "Messages written", "Last active"], account.conversations.map(createConversationRow)),
      createElement("p.buttons", offset > 0 && createPageButton("Newest", 0), nextOffset < account.total && createPageButton("Older", nextOffset)),
      createVerdictCard(account, verdictResult, (result) => renderPage(container, route, result)),
    ],
    account.verdicts.length > 0 && [createElement("h2.section-title", "Verdict history"), createAccountHistory(account.verdicts)],
  );
}

export const accountPage = { name: "account", title: "Account", isUnlisted: true, show: renderPage };
