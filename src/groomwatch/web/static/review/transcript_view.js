// A conversation's text, one page at a time. It is requested, and present in the DOM, only while it is shown.

import { requestJson } from "../api.js";
import { createButton, createElement, createUserText, setChildren, showStatus } from "../dom.js";
import { formatCount, formatMessageTime } from "../format.js";
import { promptForCorrection } from "./signal_correction.js";
import { createSignalTags } from "./tags.js";

const GOLDEN_ANGLE = 137.5; // Degrees. Consecutive participants get distant hues.
const FIRST_HUE = 170; // Neither of two participants is red, which would suggest blame.

export class TranscriptView {
  element = createElement("div", { id: "transcript" });
  #caseView;
  #page = null;
  #requestNumber = 0; // A response is discarded if a later request, or `hide`, has superseded it.
  #author = null; // If set, only this author's messages and their context are shown.
  #currentPosition = null;

  /** `caseView` is the CaseView that contains this view. */
  constructor(caseView) {
    this.#caseView = caseView;
    this.hide();
  }

  get isShown() {
    return this.#page !== null;
  }

  /** The member at whose messages a room opens: the subject of an open report, or else the attributed author. */
  get #subject() {
    const { entry, reports } = this.#caseView.claim;
    const hasWritten = (userId) => entry.participants.some(({ id, messages }) => id === userId && messages > 0);
    return reports.find(({ verdict_id, reported }) => verdict_id === null && hasWritten(reported))?.reported ?? entry.author;
  }

  hide() {
    this.#page = this.#currentPosition = null;
    this.#requestNumber++;
    const button = createButton("", "Show the transcript", () => this.toggle(), { key: "T" });
    const hint = createElement("span.muted", "It stays hidden until you ask. Each view is recorded.");
    this.#setContent(createElement("div.transcript-placeholder", button, hint));
  }

  async toggle() {
    if (this.isShown) return this.hide();
    const { entry, seenCount } = this.#caseView;
    const authorCount = entry.participants.filter(({ messages }) => messages > 0).length;
    this.#author = authorCount > 2 ? this.#subject : null;
    if (seenCount < entry.messages) return this.showNewMessages();
    const evidence = entry.lines.find(({ author }) => author === this.#subject) ?? entry.lines[0];
    if (await this.#loadPage({ line: evidence?.line })) this.element.scrollIntoView({ block: "start" });
  }

  /** Show every participant's messages from the divider on. */
  async showNewMessages() {
    this.#author = null;
    if (await this.#loadPage({ line: this.#caseView.newMessages?.first_line })) {
      this.#focusMessage(this.#page.transcript.find(({ is_new }) => is_new));
    }
  }

  async focusNextHighlight() {
    if (!this.isShown) await this.toggle();
    if (!this.isShown) return;
    const lines = [...this.#getHighlightedLines()].sort((first, second) => first - second);
    if (!lines.length) return showStatus("No message is highlighted.");
    const currentLine = this.#getCurrentMessage()?.line ?? this.#page.transcript[0].line - 1;
    const line = lines.find((line) => line > currentLine) ?? lines[0];
    const findMessage = () => this.#page?.transcript.find((message) => message.line === line);
    if (!findMessage()) await this.#loadPage({ line });
    this.#focusMessage(findMessage());
  }

  /** `step` is 1 or -1. */
  focusAdjacentMessage(step) {
    const messages = this.#page?.transcript ?? [];
    const index = messages.indexOf(this.#getCurrentMessage());
    this.#focusMessage(messages[index < 0 ? 0 : index + step]);
  }

  correctCurrentMessage() {
    const message = this.#getCurrentMessage();
    if (!message) return showStatus("Select a message first: click it, or press M.");
    return promptForCorrection(this.#caseView.entry.conversation, message);
  }

  #getCurrentMessage() {
    return this.#page?.transcript.find(({ position }) => position === this.#currentPosition);
  }

  /** The lines on which a signal fires, and the live model's top lines. */
  #getHighlightedLines() {
    const evidence = this.#caseView.entry.lines.filter(({ author }) => [null, author].includes(this.#author));
    return new Set([...this.#page.highlighted_lines, ...evidence.map(({ line }) => line)]);
  }

  #focusMessage(message) {
    const item = message && this.element.querySelector(`[data-position="${message.position}"]`);
    if (!item) return;
    this.#currentPosition = message.position;
    item.focus({ preventScroll: true });
    item.scrollIntoView({ block: "center" });
  }

  /** Load the page that holds `target`, a `{line}` or a `{position}`. Resolve to false if it was superseded. */
  async #loadPage(target) {
    const requestNumber = ++this.#requestNumber;
    const { entry, seenCount } = this.#caseView;
    const body = { conversation: entry.conversation, author: this.#author, seen_count: seenCount, ...target };
    const page = await this.#caseView.reportIfDeleted(requestJson("POST", "desk/transcript", body));
    if (!page || requestNumber !== this.#requestNumber) return false;
    this.#page = page;
    this.#render();
    this.#caseView.handleTranscript(page);
    return true;
  }

  async #jumpTo(position, author = this.#author) {
    this.#author = author;
    if (!(await this.#loadPage({ position }))) return;
    const messages = this.#page.transcript;
    this.#focusMessage(messages.find((message) => message.position >= position) ?? messages.at(-1));
  }

  #setContent(...children) {
    const hadFocus = this.element.contains(document.activeElement);
    setChildren(this.element, children);
    if (hadFocus) this.element.closest("article").focus({ preventScroll: true });
  }

  #render() {
    const { transcript: messages, previous_position, next_position } = this.#page;
    const { entry } = this.#caseView;
    const highlightedLines = this.#getHighlightedLines();
    const hues = new Map(entry.participants.map(({ id }, index) => [id, FIRST_HUE + GOLDEN_ANGLE * index]));
    const items = messages.map((message, index) => {
      const previous = messages[index - 1];
      const hiddenCount = previous ? message.position - previous.position - 1 : 0;
      const showHidden = () => this.#jumpTo(previous.position + 1, null);
      return [
        hiddenCount > 0 && createElement("li.gap", createButton(".link", `Show ${formatCount(hiddenCount, "other message")}`, showHidden)),
        message.is_new && !previous?.is_new && createElement("li.divider.new-messages", "New messages"),
        this.#createMessage(message, highlightedLines.has(message.line), hues.get(message.author) ?? 0),
        message.line === entry.warning_line && createElement("li.divider", "The warning came here"),
      ];
    });
    const createPageButton = (label, position) =>
      position !== null && createButton(".page-button", label, () => this.#jumpTo(position));
    this.#setContent(
      this.#createToolbar(highlightedLines.size),
      !messages.length && createElement("p.muted", "Its text is no longer stored."),
      createPageButton("Earlier messages", previous_position),
      createElement("ol.messages", items),
      createPageButton("Later messages", next_position),
    );
  }

  #createToolbar(highlightCount) {
    const { entry } = this.#caseView;
    const { transcript: messages, total } = this.#page;
    const switchAuthor = () => this.#jumpTo(this.#currentPosition ?? messages[0].position, this.#author ? null : this.#subject);
    const authorLabel = this.#author ? "Whole room" : ["Only around ", createUserText(this.#subject)];
    return createElement(
      "div.buttons.toolbar",
      createButton("", "Hide", () => this.hide(), { key: "T", ariaLabel: "Hide the transcript" }),
      highlightCount > 0 && createButton("", `Next highlight (${highlightCount})`, () => this.focusNextHighlight(), { key: "M" }),
      (this.#author ?? this.#subject) && entry.participants.length > 2 && messages.length > 0 && createButton("", authorLabel, switchAuthor),
      messages.length < total && createElement("span.muted", `${messages.length} of ${formatCount(total, "message")}`),
    );
  }

  #createMessage(message, isHighlighted, hue) {
    const select = () => (this.#currentPosition = message.position);
    const correct = () => promptForCorrection(this.#caseView.entry.conversation, message);
    const metadata = createElement(
      "div.metadata",
      createElement("bdi.author", message.author),
      message.recipient && createElement("span", "to ", createUserText(message.recipient)),
      message.time && createElement("bdi", { title: message.time }, formatMessageTime(message.time)),
      createSignalTags(message),
      isHighlighted && !message.stages.length && createElement("span.tag", "model's top line"),
      createButton(".link.correct", "Correct", correct, { key: "W", tabIndex: -1, ariaLabel: `Correct a signal on line ${message.line}` }),
    );
    const item = createElement(
      isHighlighted ? "li.message.highlighted" : "li.message",
      { tabIndex: -1, onfocus: select },
      createElement("span.line-number", message.line),
      metadata,
      createElement("p", { dir: "auto" }, message.text),
    );
    item.dataset.position = message.position;
    item.style.setProperty("--hue", hue);
    return item;
  }
}
