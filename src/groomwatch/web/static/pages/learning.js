// The learning page: when to stop reviewing, and the models that an admin may promote.

import { requestJson } from "../api.js";
import { createAsyncButton, createElement, getElement, setChildren, showDialog, showStatus } from "../dom.js";
import { formatCount, formatPercent, formatUnixTime } from "../format.js";
import { loadSummary, createRecentVerdictsChart, formatRecentVerdicts, summary } from "../summary.js";

const POLL_INTERVAL_MS = 1000;
const FAMILY_NAMES = { pan12: "Words", "few-shot": "Encoder" };

let pollTimer;
let isVisible = false;
let isTrainingRequested = false;

/** A button that re-renders the page after `action`. A failure may mean that the page was out of date. */
const createActionButton = (classes, label, busyLabel, action) =>
  createAsyncButton(classes, label, busyLabel, () => action().finally(renderPage));

function createProgressCard() {
  const rate = summary.recent.length ? [createRecentVerdictsChart(), createElement("strong", formatRecentVerdicts())] : "No verdicts yet.";
  const learn = async () => {
    const { learned } = await requestJson("POST", "learn");
    showStatus(learned ? "The queue is ranked anew." : "Learning starts with the first confirmed case.");
  };
  return createElement(
    "section.card",
    createElement("h2", "The queue"),
    createElement("p.rate", rate),
    createElement("p", "From the first confirmed case on, your verdicts put similar conversations first. ",
      "When few of the recent entries are confirmed, more reading will find little. ",
      "Cases that are unlike the confirmed ones may still be there."),
    createActionButton("", "Rank the queue anew", "Learning…", learn),
  );
}

async function promoteModel({ name, alert_rate, demo_only }) {
  const warning = createElement("p", "While it is live, the service rejects every message and import that is not ",
    "part of the demo. What it flags says nothing about real chat.");
  if (demo_only && !(await showDialog(`${name} was trained on the demo`, warning, { "": "Cancel", promote: "Promote for the demo only" }))) return;
  await requestJson("PUT", "models/live", { name, alert_rate, demo_only });
}

async function deleteModel({ name }) {
  const warning = createElement("p", "Its directory is deleted too. This cannot be undone.");
  if (await showDialog(`Delete ${name}?`, warning, { "": "Cancel", delete: "Delete" })) await requestJson("DELETE", `models/${name}`);
}

function createRecallParagraph({ held_out: heldOut }) {
  if (!heldOut?.confirmed) {
    return createElement("p.recall", createElement("strong", "Recall is unknown"), ": no confirmed case was held out. ",
      "Confirm more cases, and train again.");
  }
  return createElement("p.recall", createElement("strong", `Recall ${heldOut.confirmed_warned} of ${heldOut.confirmed}`),
    " confirmed cases, each tested on a model that was trained without it.",
    heldOut.cleared > 0 && ` Tested alike, it warned on ${heldOut.cleared_warned} of ${heldOut.cleared} cleared ones.`);
}

function createModelCard(model) {
  const { details } = model;
  const actions = model.live
    ? createActionButton("", "Withdraw", "Withdrawing…", () => requestJson("DELETE", `models/live?name=${model.name}`))
    : [
        !model.erased && createActionButton(".primary", `Promote, at an alert rate of ${formatPercent(model.alert_rate)}`, "Promoting…", () => promoteModel(model)),
        createActionButton("", "Delete", "Deleting…", () => deleteModel(model)),
      ];
  return createElement(
    "section.card.model",
    createElement("div.title", createElement("h2", model.name), model.live && createElement("span.tag.info", "Raises live warnings")),
    createElement("p.muted", `${FAMILY_NAMES[details.family]} model, trained by ${model.created_by} on ${formatUnixTime(model.created)}, `,
      `from ${details.confirmed} confirmed and ${details.cleared} cleared conversations`),
    createElement("p", createElement("strong", `Alert rate ${formatPercent(model.alert_rate)}`),
      ` (at most ${formatPercent(details.alert_rate_bound)}, with 95% confidence). It warned on ${details.warned} of `,
      `${formatCount(model.measured_on, "unreviewed conversation")} that it had never seen. `,
      "Conversations like the reviewed ones come on top of that rate."),
    createRecallParagraph(details),
    details.attribution?.enabled === false && createElement("p", createElement("strong", "It names nobody"), `: ${details.attribution.basis}. `,
      "To change that, name the person in at least five confirmed cases, and train again."),
    model.demo_only && createElement("p.notice", "It was trained on the demo. While it is live, all other input is rejected."),
    model.erased > 0 && createElement("p.notice", "It learned from someone who has since been erased. Train a new one, and delete this."),
    createElement("div.buttons", actions),
  );
}

async function trainModel(family) {
  isTrainingRequested = true;
  schedulePoll();
  try {
    await requestJson("POST", "models", { family });
  } finally {
    isTrainingRequested = false;
  }
}

function describeTraining(training) {
  if (training?.state === "failed") return createElement("span.error", `The last training failed. ${training.error}`);
  if (training?.state !== "running") return null;
  const { completed_steps: value, total_steps: max } = training;
  return [
    createElement("progress", { ariaLabel: "Training progress", ...(max > 0 && { value, max }) }),
    ` Training since ${formatUnixTime(training.started_at)}, for ${training.started_by}: `,
    max > 0 ? `step ${value + 1} of ${max}.` : "loading conversations.",
    " It continues if you leave this page.",
  ];
}

function createTrainingForm(training) {
  const family = createElement("select", { ariaLabel: "Kind of model" },
    createElement("option", { value: "pan12" }, "Words: takes seconds"),
    createElement("option", { value: "few-shot" }, "Encoder: takes minutes"));
  const button = createActionButton("", "Train a model", "Training…", () => trainModel(family.value));
  button.disabled = training?.state === "running";
  return [createElement("div.buttons", family, button), createElement("p", { id: "training-status" }, describeTraining(training))];
}

function createLiveModelCard(training) {
  return createElement(
    "section.card",
    createElement("h2", "Live warnings"),
    createElement("p", summary.model ? `They come from “${summary.model}”.` : "No model is live, so nothing is flagged.",
      " A model that is trained from the verdicts raises warnings only once an admin has seen its alert rate and promoted it."),
    summary.role === "admin" && createTrainingForm(training),
  );
}

function schedulePoll() {
  clearTimeout(pollTimer);
  if (isVisible) pollTimer = setTimeout(pollTraining, POLL_INTERVAL_MS);
}

async function pollTraining() {
  const training = await requestJson("GET", "models/training").catch((error) => {
    if (error.status === 0) schedulePoll();
    throw error;
  });
  if (training?.state === "running") setChildren(getElement("training-status"), describeTraining(training));
  if (training?.state === "running" || isTrainingRequested) schedulePoll();
  else await renderPage();
}

async function renderPage() {
  const isAdmin = summary.role === "admin";
  // The status is read first, so that the list has the model of a finished run.
  const training = isAdmin ? await requestJson("GET", "models/training") : null;
  const [models] = await Promise.all([isAdmin ? requestJson("GET", "models") : [], loadSummary()]);
  setChildren(getElement("learning"), createElement("h1", "Learning"), createProgressCard(), createLiveModelCard(training), models.map(createModelCard));
  clearTimeout(pollTimer);
  if (training?.state === "running") schedulePoll();
}

export const learningPage = {
  name: "learning",
  title: "Learning",
  show() {
    isVisible = true;
    return renderPage();
  },
  hide() {
    isVisible = false;
    clearTimeout(pollTimer);
  },
};
