// One page of the queue, with its filters. An entry is a conversation, or an account with its conversations.

import { requestJson } from "../api.js";
import { createButton, createElement, createUserText, setChildren } from "../dom.js";
import { formatCount, formatDuration, formatName } from "../format.js";
import { createAccountLink, createFlagTag } from "./tags.js";

const PAGE_SIZE = 50;
const MAX_ACCOUNT_CONVERSATIONS = 30; // Listed at once. The others follow as these get verdicts.
const UNIT_LABELS = { conversation: "Conversations", account: "Accounts" };
const FILTER_LABELS = { reported: "Reported", reopened: "Reopened", minor: "Minor", unsupported_language: "Unsupported language" };

export const getConversationIds = (entry) => entry.conversations?.slice(0, MAX_ACCOUNT_CONVERSATIONS) ?? [entry.conversation];
export const isAccountEntry = (entry) => Boolean(entry?.best && entry.author);

export class QueueList {
  query = new URLSearchParams(); // The parameters of GET /v1/desk/queue, which are also in the page's URL.
  entries = [];
  holders = new Map(); // The other reviewer who has claimed a conversation, by its id.
  cases = new Map(); // The handle, waiting time and report count of a conversation, by its id.
  #controls = createElement("div.queue-controls");
  #rows = createElement("ol", { id: "entries" });
  #pager = createElement("div.pager");
  element = createElement("section", { id: "list", ariaLabel: "Queue" }, this.#controls, this.#rows, this.#pager);
  #controlsKey = null;
  #callbacks;

  /** `callbacks` has `onOpen(conversationId)` and `onQuery(query)`. */
  constructor(callbacks) {
    this.#callbacks = callbacks;
  }

  get unit() {
    return this.query.get("by") ?? "conversation";
  }

  get offset() {
    return Number(this.query.get("offset"));
  }

  get isFiltered() {
    return [...Object.keys(FILTER_LABELS), "signal"].some((name) => this.query.has(name));
  }

  findIndex(conversationId) {
    return this.entries.findIndex((entry) => getConversationIds(entry).includes(conversationId));
  }

  async load() {
    const { query } = this;
    const page = await requestJson("GET", `desk/queue?limit=${PAGE_SIZE}&${query}`);
    if (query !== this.query) return;
    this.entries = page.entries;
    this.holders = new Map(Object.entries(page.claims));
    this.cases = new Map(Object.entries(page.cases));
    this.#renderControls(page.signals);
    this.#renderPager(page);
  }

  selectUnit(unit) {
    this.#callbacks.onQuery(new URLSearchParams(unit === "account" ? { by: unit } : {}));
  }

  renderRows(currentId) {
    const currentIndex = this.findIndex(currentId);
    const hadFocus = this.#rows.contains(document.activeElement);
    setChildren(this.#rows, this.entries.map((entry, index) => this.#createRow(entry, index, currentIndex)));
    if (hadFocus) this.#rows.querySelector("[tabindex='0']")?.focus();
  }

  scrollToCurrent() {
    this.#rows.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  /** The card above a case that belongs to an account entry. */
  createAccountCard(currentId) {
    const account = this.entries[this.findIndex(currentId)];
    const createTab = (id) => createButton("", createUserText(id), () => this.#callbacks.onOpen(id), { ariaPressed: id === currentId });
    return isAccountEntry(account) && createElement(
      "div.account-card",
      createElement("strong", "Account ", createAccountLink(account.author)),
      createElement("span.muted", ` · ${formatCount(account.contacts.length, "contact")}`),
      account.conversations.length > 1 && [createElement("p", account.why), createElement("div.buttons", getConversationIds(account).map(createTab))],
    );
  }

  /** A falsy `value` removes the parameter. Changing a filter returns to the first page. */
  #setParameter(name, value) {
    const query = new URLSearchParams(this.query);
    query.delete("offset");
    if (value) query.set(name, value);
    else query.delete(name);
    this.#callbacks.onQuery(query);
  }

  #renderControls(signals) {
    if (this.#controlsKey === `${this.query}`) return; // A periodic refresh must not close an open <select>.
    this.#controlsKey = `${this.query}`;
    const unitButtons = Object.entries(UNIT_LABELS).map(([unit, label]) =>
      createButton("", label, () => this.selectUnit(unit), { ariaPressed: unit === this.unit }),
    );
    const filterButtons = Object.entries(FILTER_LABELS).map(([name, label]) =>
      createButton("", label, () => this.#setParameter(name, !this.query.has(name)), { ariaPressed: this.query.has(name) }),
    );
    const signalSelect = createElement(
      "select",
      { ariaLabel: "Signal", onchange: () => this.#setParameter("signal", signalSelect.value) },
      ["", ...signals].map((value) => createElement("option", { value }, formatName(value) || "Any signal")),
    );
    signalSelect.value = this.query.get("signal") ?? "";
    setChildren(
      this.#controls,
      createElement("div.switch", { role: "group", ariaLabel: "List by" }, unitButtons),
      this.unit === "conversation" &&
        createElement("div.filters", { role: "group", ariaLabel: "Filters" }, filterButtons, signals.length > 0 && signalSelect),
    );
  }

  #renderPager({ total, has_more, rescoring }) {
    const { offset, entries } = this;
    const createPageButton = (label, newOffset, disabled) =>
      createButton("", label, () => this.#setParameter("offset", Math.max(newOffset, 0)), { disabled });
    const range = entries.length > 0 && ` · showing ${offset + 1}–${offset + entries.length}`;
    setChildren(
      this.#pager,
      createElement("span.muted", `${total.toLocaleString("en")} waiting`, range),
      (offset > 0 || has_more) && [createPageButton("Previous", offset - PAGE_SIZE, !offset), createPageButton("Next", offset + PAGE_SIZE, !has_more)],
      rescoring > 0 && createElement("p.muted.rescoring", `The order may change: ${formatCount(rescoring, "conversation")} still to be ranked again.`),
    );
  }

  #createRow(entry, index, currentIndex) {
    const ids = getConversationIds(entry);
    const unclaimedId = ids.find((id) => !this.holders.has(id));
    const top = entry.best?.[0] ?? entry;
    const { waiting_seconds = null, open_reports } = this.cases.get(top.conversation) ?? {};
    const size = isAccountEntry(entry) ? formatCount(entry.conversations.length, "conversation") : formatCount(top.messages, "message");
    const tags = [
      open_reports > 0 && createElement("span.tag.alert", "Reported"),
      createFlagTag(entry),
      top.participants.some(({ minor }) => minor) && createElement("span.tag.alert", "Minor"),
      top.reopened && createElement("span.tag", "Reopened"),
      top.unsupported_language && createElement("span.tag", "Unsupported language"),
      !unclaimedId && createElement("span.tag.info", `With ${this.holders.get(ids[0])}`),
    ];
    const label = [
      createElement(
        "span.name",
        createUserText(isAccountEntry(entry) ? entry.author : top.conversation),
        createElement("span.waiting", { title: "Waiting time" }, waiting_seconds === null ? "not queued" : formatDuration(waiting_seconds)),
      ),
      createElement("span.muted", [size, ...(top.signals.length ? top.signals : top.stages).map(formatName)].join(" · ")),
      createElement("span.tags", tags),
    ];
    // Only one entry is a tab stop, so that Tab continues to the case.
    const properties = { ariaCurrent: index === currentIndex, tabIndex: index === Math.max(currentIndex, 0) ? 0 : -1 };
    return createElement("li", createButton(".entry", label, () => this.#callbacks.onOpen(unclaimedId ?? ids[0]), properties));
  }
}
