// The questions that precede a verdict.

import { createElement, createRadioGroup, createUserText, showDialog } from "../dom.js";
import { createMinorTag, createSignalTags } from "./tags.js";
import { createVerdictNotice } from "./verdict_history.js";

/** Resolve to `{author}`, or to null if cancelled. Only an earlier confirmation preselects an author. */
export async function promptForAuthor({ entry, verdict }) {
  const authors = entry.participants.filter(({ messages }) => messages > 0);
  authors.sort((first, second) => second.signals.length - first.signals.length);
  const labels = authors.map((author) => [createUserText(author.id), createMinorTag(author), createSignalTags(author)]);
  const previousIndex = verdict?.confirmed ? authors.findIndex(({ id }) => id === verdict.author) : -1;
  const legend = "Whose conduct is the concern? If you are unsure, name nobody.";
  const group = createRadioGroup(legend, ["Name nobody", ...labels], previousIndex + 1);
  const choice = await showDialog("Confirm this conversation", group.element, { confirm: "Confirm", "": "Cancel" });
  return choice ? { author: authors[group.getSelectedIndex() - 1]?.id ?? null } : null;
}

/** Resolve to whether `newVerdict` should replace `currentVerdict`. The default keeps the current one. */
export async function promptForReplacement(currentVerdict, newVerdict) {
  const content = [createVerdictNotice(currentVerdict), createElement("p", "If you replace it, the history keeps both.")];
  const buttons = { "": "Keep that verdict", replace: `Replace it with “${newVerdict}”` };
  return Boolean(await showDialog("This conversation already has a verdict", content, buttons));
}
