// One open conversation: its details, its transcript, and the verdict bar.

import { downloadFile, requestJson } from "../api.js";
import { createAsyncButton, createButton, createElement, setChildren, showStatus } from "../dom.js";
import { formatCount } from "../format.js";
import { summary } from "../summary.js";
import { createParticipantSection, createReportSection, createStanding, createTitle } from "./case_sections.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { createSignalTags } from "./tags.js";
import { TranscriptView } from "./transcript_view.js";
import { promptForAuthor, promptForReplacement } from "./verdict_dialogs.js";
import { createCaseHistory, createVerdictNotice } from "./verdict_history.js";

const MAX_NOTE_LENGTH = 2000;

export const claimConversation = (conversation) => requestJson("POST", "desk/claim", { conversation });

export class CaseView {
  claim;
  seenCount; // The messages after this many, in order of arrival, are new.
  newMessages = null;
  transcript;
  #readCount; // The messages that a verdict covers: those stored when the case or its transcript was opened.
  #seenVerdictId; // The verdict that was current when the case was opened.
  #options;
  #details = createElement("div");
  #arrivalNotice = createElement("div.arrival-notice", { role: "status" });
  #article;
  #noteInput;
  #verdictButtons;

  /**
   * Render a response of POST /v1/desk/claim into `container`.
   *
   * `options` has the callbacks `onVerdict(verdict)` and `onDeleted()`, a `header` element, `waitingSeconds`,
   * and `lookup`, the response of a look-up if the case was opened by one.
   */
  constructor(container, claim, options) {
    this.claim = claim;
    this.#options = options;
    this.#readCount = claim.entry.messages;
    this.#seenVerdictId = claim.verdict?.id;
    this.seenCount = claim.verdict?.messages ?? claim.entry.messages;
    this.transcript = new TranscriptView(this);
    this.#article = createElement("article", { tabIndex: 0 }, options.header, this.#details, this.transcript.element);
    setChildren(container, this.#article, this.#arrivalNotice, this.#createFooter());
    this.#renderDetails();
    this.#article.focus({ preventScroll: true });
    this.#loadNewMessages();
  }

  get entry() {
    return this.claim.entry;
  }

  focusNote() {
    this.#noteInput.focus();
  }

  /** Resolve to the result of `request`, or to null if the conversation has been erased or has expired. */
  async reportIfDeleted(request) {
    try {
      return await request;
    } catch (error) {
      if (error.status !== 404) throw error;
      saveDraft(this.claim.handle, "");
      await this.#options.onDeleted(this);
      return null;
    }
  }

  /** Renew the claim, and show what has changed. Resolve to false if the conversation is deleted. */
  async refresh() {
    const claim = await this.reportIfDeleted(claimConversation(this.entry.conversation));
    if (!claim) return false;
    if (JSON.stringify(claim) === JSON.stringify(this.claim)) return true;
    const counts = new Map(claim.entry.participants.map(({ id, messages }) => [id, messages]));
    const hasDeletedMessages = this.entry.participants.some(({ id, messages }) => (counts.get(id) ?? 0) < messages);
    if (hasDeletedMessages) {
      this.transcript.hide();
      this.seenCount = this.#readCount = Math.min(this.#readCount, claim.entry.messages);
    }
    this.claim = claim;
    this.#renderDetails();
    await this.#loadNewMessages();
    return true;
  }

  handleTranscript({ total }) {
    this.#readCount = total;
    if (total !== this.entry.messages) this.refresh();
    this.#renderArrivalNotice();
  }

  async exportCase() {
    const { conversation } = this.entry;
    await downloadFile(`case-${conversation}.html`, "POST", "desk/case", { conversation });
    showStatus("The case is exported. It holds chat text, so protect it like the logs.");
  }

  /** Ask the necessary questions, and record `verdict`. Resolve to its id, or to null if none was recorded. */
  async submitVerdict(verdict) {
    if (this.claim.held_by && !(await this.refresh())) return null;
    const { verdict: current, held_by, reports, handle } = this.claim;
    if (held_by) {
      showStatus(`${held_by} has this conversation open, so your verdict was not recorded.`);
      return null;
    }
    const isWaiting = this.entry.reopened || reports.some(({ verdict_id }) => verdict_id === null);
    const overturnsConfirmation = current?.confirmed && verdict === "cleared";
    const isUnseen = current && current.id !== this.#seenVerdictId;
    if (current && (!isWaiting || overturnsConfirmation || isUnseen) && !(await promptForReplacement(current, verdict))) return null;
    const attribution = verdict === "confirmed" ? await promptForAuthor(this.claim) : {};
    if (!attribution) return null;
    // Without a note, a repeated confirmation keeps the earlier one.
    const note = this.#noteInput.value || undefined;
    const body = { conversation: this.entry.conversation, verdict, note, messages: this.#readCount, ...attribution };
    try {
      const { id } = await requestJson("POST", "desk/verdicts", { ...body, replaces: current?.id ?? null });
      saveDraft(handle, "");
      return id;
    } catch (error) {
      if (![400, 409].includes(error.status)) throw error;
      if (!(await this.refresh())) return null;
      if (this.claim.verdict?.id === current?.id) throw error;
      return this.submitVerdict(verdict);
    }
  }

  async #loadNewMessages() {
    const body = { conversation: this.entry.conversation, seen_count: this.seenCount };
    const hasNewMessages = this.entry.messages > this.seenCount;
    this.newMessages = hasNewMessages ? await this.reportIfDeleted(requestJson("POST", "desk/new-messages", body)) : null;
    if (hasNewMessages) this.#renderDetails();
  }

  #createFooter() {
    const { handle } = this.claim;
    this.#noteInput = createElement("input", {
      id: "note",
      maxLength: MAX_NOTE_LENGTH,
      autocomplete: "off",
      ariaLabel: "Note",
      value: loadDraft(handle),
      oninput: () => saveDraft(handle, this.#noteInput.value),
      onkeydown: ({ key }) => void (["Enter", "Escape"].includes(key) && this.#article.focus()),
    });
    this.#verdictButtons = [
      createButton(".debounced", "Clear", () => this.#options.onVerdict("cleared"), { key: "X" }),
      createButton(".debounced", "Confirm", () => this.#options.onVerdict("confirmed"), { key: "C" }),
    ];
    const exportButton = createButton(".quiet", "Export", () => this.exportCase(), { key: "E" });
    return createElement("footer", this.#noteInput, exportButton, this.#verdictButtons);
  }

  #renderArrivalNotice() {
    const unreadCount = this.entry.messages - this.#readCount;
    const button = createButton(".link", "Show them", () => this.transcript.showNewMessages());
    setChildren(this.#arrivalNotice, unreadCount > 0 && [`${formatCount(unreadCount, "message")} arrived. `, button]);
  }

  #createReasonSection() {
    const { lookup } = this.#options;
    const loadStanding = async () => {
      this.#options.lookup = await this.reportIfDeleted(requestJson("GET", `desk/cases/${this.claim.handle}`));
      this.#renderDetails();
      this.#article.focus({ preventScroll: true });
    };
    const titles = { not_queued: "Why it is not queued", reviewed: "What it shows" };
    return [
      createElement("h2", titles[lookup?.status] ?? "Why it is here"),
      createElement("p", this.entry.why || "It shows no signal."),
      summary.learned && !lookup && createElement("p.muted", "Its rank also depends on your team's verdicts."),
      lookup ? createStanding(lookup) : createAsyncButton(".link.muted", "Show its priority and near misses", "Loading…", loadStanding),
    ];
  }

  #createNewMessageSection() {
    const { count, signals, stages } = this.newMessages;
    const since = this.seenCount === this.claim.verdict?.messages ? "since the verdict" : "since you opened it";
    const reasons = stages.length ? createSignalTags({ signals, stages }) : "No new signal.";
    return [createElement("h2", `${formatCount(count, "new message")} ${since}`), createElement("p.buttons.new-reasons", reasons)];
  }

  #renderDetails() {
    const { entry, verdict, verdicts, held_by } = this.claim;
    const hasHistory = verdicts.length > (verdict ? 1 : 0);
    setChildren(
      this.#details,
      createTitle(entry, this.#options.waitingSeconds ?? this.#options.lookup?.waiting_seconds),
      held_by && createElement("p.notice", `${held_by} has this open, so you cannot give a verdict on it now.`),
      verdict && createVerdictNotice(verdict),
      this.newMessages && this.#createNewMessageSection(),
      createReportSection(this.claim),
      this.#createReasonSection(),
      createParticipantSection(entry),
      hasHistory && [createElement("h2", "Verdict history"), createCaseHistory(verdicts)],
      createElement("h2", "Transcript"),
    );
    this.#renderArrivalNotice();
    this.#noteInput.placeholder = verdict?.confirmed && verdict.note ? "Note (N); empty keeps the last" : "Note (N)";
    for (const button of this.#verdictButtons) button.disabled = Boolean(held_by);
  }
}
