// The response of GET /v1/desk (the caller's identity and the review's progress), and its display in the header.

import { requestJson } from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";

export const summary = {};

export async function loadSummary() {
  Object.assign(summary, await requestJson("GET", "desk"));
  setChildren(getElement("reviewer-name"), summary.name);
  setChildren(getElement("caveat"), summary.caveat).hidden = !summary.caveat;
  setChildren(getElement("recent"), summary.recent.length > 0 && [createRecentVerdictsChart(), formatRecentVerdicts()]);
}

/** One bar for each recent verdict, oldest first. */
export function createRecentVerdictsChart() {
  const bars = summary.recent.map((isConfirmed) => createElement(isConfirmed ? "i.confirmed" : "i"));
  return createElement("span.verdict-chart", { ariaHidden: true }, bars);
}

export const formatRecentVerdicts = () =>
  `${summary.recent.filter(Boolean).length} of the last ${summary.recent.length} confirmed`;
