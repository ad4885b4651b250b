// Tables of verdicts.

import { createElement, createTable, createUserText } from "../dom.js";
import { formatUnixTime } from "../format.js";
import { createAccountLink, createCaseLink, createVerdictTag } from "./tags.js";

export const VERDICT_HEADERS = ["Verdict", "Named", "Note", "By"];

export function createVerdictCells(verdict) {
  const undoNotice = verdict.undone_at && createElement("span.muted", ` undone by ${verdict.undone_by}`);
  return [
    [createVerdictTag(verdict), undoNotice],
    createAccountLink(verdict.author),
    verdict.note && createElement("bdi.note", verdict.note),
    createElement("span.muted", `${verdict.reviewer}, ${formatUnixTime(verdict.at)}`),
  ];
}

export const createCaseHistory = (verdicts) => createTable(VERDICT_HEADERS, verdicts.map(createVerdictCells));

export const createAccountHistory = (verdicts) =>
  createTable(["Conversation", ...VERDICT_HEADERS], verdicts.map((verdict) => [createCaseLink(verdict), ...createVerdictCells(verdict)]));

export function createVerdictNotice(verdict) {
  const author = verdict.author && [" Named: ", createUserText(verdict.author), "."];
  const note = verdict.note && [" Note: ", createElement("bdi.note", verdict.note)];
  return createElement("p.notice", `${verdict.reviewer} ${verdict.verdict} this on ${formatUnixTime(verdict.at)}.`, author, note);
}
