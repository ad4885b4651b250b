// Small labels and links that the review pages share.

import { createButton, createElement, createUserText } from "../dom.js";
import { formatName } from "../format.js";
import { navigateTo } from "../router.js";
import { summary } from "../summary.js";

const MINOR_LABELS = { known: "Known minor", says: "Says they are under 18" };

export const createMinorTag = ({ minor, age_conflict }) =>
  minor && createElement("span.tag.alert", MINOR_LABELS[minor] + (age_conflict ? ", adult on record" : ""));

export const createFlagTag = ({ flagged }) => flagged && createElement("span.tag.alert", "Flagged for review");

export const createVerdictTag = ({ verdict, confirmed }) => createElement(confirmed ? "span.tag.alert" : "span.tag", verdict);

/** Tag each signal or, where none fired, each stage whose word list matched. */
export function createSignalTags({ signals, stages = [] }) {
  const names = signals.length ? signals : stages.map((stage) => `${stage} words`);
  return names.map((name) => {
    const title = name in summary.signals ? `The writer ${summary.signals[name]}.` : "";
    return createElement("span.tag", { title }, formatName(name));
  });
}

export const createAccountLink = (id) =>
  id && createButton(".link", createUserText(id), () => navigateTo("account", { state: { id } }), { title: "Open the account" });

/** A conversation that has expired has no `handle`, and gets no link. */
export const createCaseLink = ({ conversation, handle }) =>
  handle ? createElement("a", { href: `#/queue/${handle}` }, createUserText(conversation)) : createUserText(conversation);
