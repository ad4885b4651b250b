// The sections of a case above its transcript. None holds message text.

import { createElement, createUserText } from "../dom.js";
import { formatCount, formatDuration, formatMessageTime, formatName, formatUnixTime } from "../format.js";
import { createAccountLink, createFlagTag, createMinorTag, createSignalTags } from "./tags.js";

const MAX_EXPANDED_ITEMS = 4;
const MAX_LISTED_PARTICIPANTS = 500;

/** A list whose items after the first `expandedCount` are collapsed. */
function createCollapsibleList(selector, items, expandedCount, noun) {
  const collapsed = items.slice(expandedCount);
  return [
    createElement(selector, items.slice(0, expandedCount)),
    collapsed.length > 0 &&
      createElement("details", createElement("summary", formatCount(collapsed.length, noun)), createElement(selector, collapsed)),
  ];
}

export function createTitle(entry, waitingSeconds) {
  const times = new Set([entry.first_time, entry.last_time].filter(Boolean).map(formatMessageTime));
  return [
    createElement("div.title", createElement("h1", createUserText(entry.conversation)), createFlagTag(entry)),
    createElement(
      "p.muted",
      formatCount(entry.messages, "message"),
      times.size > 0 && [" · ", createUserText([...times].join(" to "))],
      typeof waitingSeconds === "number" && ` · waiting for ${formatDuration(waitingSeconds)}`,
    ),
  ];
}

export function createReportSection({ reports, report_count }) {
  const createItem = ({ reporter, reported, received_at, was_queued, rank_before, verdict_id }) => {
    const earlierState = was_queued ? `Already queued${rank_before ? `, at rank ${rank_before}` : ""}.` : "Not queued before.";
    return createElement(
      "li",
      createAccountLink(reporter) || "A user",
      " reported ",
      createAccountLink(reported) || "this conversation",
      createElement("span.muted", ` on ${formatUnixTime(received_at)}. ${earlierState}`, verdict_id && " Closed by a verdict."),
    );
  };
  return report_count > 0 && [
    createElement("h2", formatCount(report_count, "report")),
    createCollapsibleList("ul.reports", reports.map(createItem), MAX_EXPANDED_ITEMS, "older report"),
  ];
}

/** `lookup` is a response of GET /v1/conversations/ID. */
export function createStanding({ rank, priority, threshold, near_misses, status, entry }) {
  const formatNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
  const comparison = threshold !== null
    ? `Its priority is ${formatNumber(priority)}, against a threshold of ${formatNumber(threshold)}.`
    : priority > 0
      ? `Its priority is ${formatNumber(priority)}, from word lists alone, which have no threshold.`
      : "No signal counts towards its priority.";
  const isQueuedByModel = status === "queued" && !entry.reasons.includes("stages");
  const createItem = ({ signal, author, line, score }) =>
    createElement("li", createElement("span.tag", formatName(signal)), " by ", createUserText(author), ` on line ${line}, score ${score.toFixed(2)}`);
  return createElement(
    "div.standing",
    createElement("p", comparison, isQueuedByModel && " The model queues it, whatever its priority.", rank && ` It is at rank ${rank}.`),
    createElement("p.muted", near_misses.length ? "Signals that nearly fired:" : "No signal nearly fired."),
    createElement("ul", near_misses.map(createItem)),
  );
}

export function createParticipantSection({ participants, author }) {
  const getRelevance = ({ id, minor, signals }) => (id === author ? 3 : signals.length ? 2 : minor ? 1 : 0);
  const sorted = participants.toSorted((first, second) => getRelevance(second) - getRelevance(first));
  const createItem = (participant) =>
    createElement(
      "li",
      createAccountLink(participant.id),
      createElement("span.muted", formatCount(participant.messages, "message")),
      createMinorTag(participant),
      participant.id === author && createElement("span.tag.info", "The evidence points here"),
      createSignalTags(participant),
    );
  const relevantCount = Math.min(sorted.filter(getRelevance).length, 2 * MAX_EXPANDED_ITEMS);
  const expandedCount = sorted.length > MAX_EXPANDED_ITEMS ? relevantCount : sorted.length;
  const caution = author
    ? "A person named here may be the child. Read both sides before you act."
    : "The evidence does not point to one person. Anyone here may be the child.";
  return [
    createElement("h2", formatCount(participants.length, "participant")),
    createCollapsibleList("ul.participants", sorted.slice(0, MAX_LISTED_PARTICIPANTS).map(createItem), expandedCount, "other participant"),
    createElement("p.muted", caution),
  ];
}
