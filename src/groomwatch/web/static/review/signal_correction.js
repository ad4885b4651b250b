// The dialog that marks a signal on a message as wrong or missed.

import { requestJson } from "../api.js";
import { createButton, createElement, createRadioGroup, showDialog, showStatus } from "../dom.js";
import { formatName } from "../format.js";

async function deleteCorrection(id) {
  await requestJson("DELETE", `corrections/${id}`);
  showStatus("Removed the correction.");
}

export async function promptForCorrection(conversation, message) {
  const signals = await requestJson("GET", "corrections/signals");
  if (!signals.length) return showStatus("The service runs without signals, so there are none to correct.");
  const choices = signals.map((signal) => ({ ...signal, kind: message.signals.includes(signal.name) ? "wrong" : "missed" }));
  choices.sort((first, second) => (second.kind === "wrong") - (first.kind === "wrong"));
  const labels = choices.map(({ name, kind }) => [createElement("strong", kind === "wrong" ? "Wrong:" : "Missed:"), formatName(name)]);
  const group = createRadioGroup("Corrections change the queue only after an admin applies them.", labels);
  const content = [createElement("blockquote", { dir: "auto" }, message.text), group.element];
  if (!(await showDialog(`Correct a signal on line ${message.line}`, content, { save: "Save", "": "Cancel" }))) return;
  const { name, kind } = choices[group.getSelectedIndex()];
  const { id } = await requestJson("POST", "corrections", { conversation, line: message.line, signal: name, kind });
  showStatus(`Marked “${formatName(name)}” as ${kind} on line ${message.line}.`, createButton("", "Undo", () => deleteCorrection(id)));
}
