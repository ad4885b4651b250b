// The queue page. It selects the open case, keeps it in the URL, and advances after each verdict.

import { requestJson } from "../api.js";
import { createButton, createElement, createUserText, setChildren, showStatus } from "../dom.js";
import { CaseView, claimConversation } from "../review/case_view.js";
import { runDebounced } from "../review/debounce.js";
import { getConversationIds, isAccountEntry, QueueList } from "../review/queue_list.js";
import { countVerdict, retrainRanking } from "../review/reranking.js";
import { undoVerdicts } from "../review/undo.js";
import { navigateTo, updateUrl } from "../router.js";
import { loadSummary, summary } from "../summary.js";

const DELETED_MESSAGE = "That conversation has been erased or has expired.";

const list = new QueueList({ onOpen: openSelectedCase, onQuery: (query) => navigateTo(`queue?${query}`) });
const casePane = createElement("section", { id: "case", ariaLabel: "Open conversation" });
const skippedIds = new Set(); // Passed with J, and so not offered again after each verdict.
const undoStack = []; // The ids of the verdicts recorded in this tab.

let caseView = null;
let selectedId = null; // The conversation that is open, or is being opened.
let selectionNumber = 0; // A response is discarded if a later selection, or leaving the page, has superseded it.

/** The open case, or null while another is being opened, so that no key acts on the wrong one. */
const getOpenCase = () => (caseView?.entry.conversation === selectedId ? caseView : null);

/** A narrow screen shows either the list or the case. */
const setListVisible = (isVisible) => casePane.parentElement.classList.toggle("list-visible", isVisible);
const createListButton = () => createButton(".list-button", "‹ Queue list", () => setListVisible(true));

async function loadList() {
  await Promise.all([list.load(), loadSummary()]);
  list.renderRows(selectedId);
}

function showPlaceholder(title, explanation) {
  caseView = selectedId = null;
  list.renderRows(null);
  const content = [createElement("h1", title), createElement("p.muted", explanation), createListButton()];
  setChildren(casePane, createElement("div.empty", content));
}

/**
 * Claim and show a conversation. Resolve to false if it is deleted or, with `skipTaken`, if another reviewer has
 * claimed or reviewed it since the list was loaded. `replace` overwrites the current history entry.
 */
async function openCase(id, { lookup, replace = false, skipTaken = false } = {}) {
  const number = ++selectionNumber;
  selectedId = id;
  let claim = null;
  try {
    claim = await claimConversation(id);
  } catch (error) {
    if (number === selectionNumber) selectedId = caseView?.entry.conversation ?? null;
    if (error.status !== 404) throw error;
  }
  if (number !== selectionNumber) return true;
  if (!claim) return false;
  if (claim.held_by) list.holders.set(id, claim.held_by);
  const isReviewed = claim.verdict && !claim.entry.reopened && claim.reports.every(({ verdict_id }) => verdict_id);
  if (skipTaken && (claim.held_by || isReviewed)) {
    selectedId = caseView?.entry.conversation ?? null;
    return false;
  }
  caseView = new CaseView(casePane, claim, {
    header: [createListButton(), list.createAccountCard(id)],
    lookup,
    waitingSeconds: list.cases.get(id)?.waiting_seconds,
    onVerdict: recordVerdict,
    onDeleted: closeDeletedCase,
  });
  updateUrl(`queue/${claim.handle}${list.query.size ? `?${list.query}` : ""}`, { replace });
  list.renderRows(id);
  list.scrollToCurrent();
  return true;
}

async function openSelectedCase(id, options) {
  setListVisible(false);
  if (await openCase(id, options)) return;
  showPlaceholder("Not found", DELETED_MESSAGE);
  await loadList();
}

async function openFirstAvailable(entries, options) {
  for (const id of new Set(entries.flatMap(getConversationIds))) {
    if (!list.holders.has(id) && (await openCase(id, { ...options, skipTaken: true }))) return true;
  }
  return false;
}

/** Open the first available of `preferredEntries`, or else of the whole list. */
async function openBestCase(preferredEntries = [], { replace = false } = {}) {
  if (await openFirstAvailable([...preferredEntries, ...list.entries], { replace })) return;
  const emptyExplanation = list.isFiltered
    ? "No waiting conversation matches these filters."
    : "New messages appear here as they arrive or are imported. An empty queue does not show that the chats are safe.";
  showPlaceholder("Nothing to review", list.entries.length ? "Your colleagues have the remaining entries open." : emptyExplanation);
  updateUrl(`queue?${list.query}`, { replace });
}

/** The next case is not opened automatically: a key that was meant for the deleted one would act on it. */
async function closeDeletedCase(deletedView) {
  if (deletedView !== caseView) return;
  showPlaceholder("Not found", `${DELETED_MESSAGE} Press J or choose an entry to continue.`);
  await loadList();
}

async function retrainAndReload() {
  await retrainRanking();
  await loadList();
}

function recordVerdict(verdict) {
  const view = getOpenCase();
  return view && runDebounced(async () => {
    const { conversation } = view.entry;
    const account = list.entries[list.findIndex(conversation)];
    const verdictId = await view.submitVerdict(verdict);
    if (verdictId === null) return;
    undoStack.push(verdictId);
    const undoButton = createButton(".debounced", "Undo", undoLastVerdict, { key: "U" });
    showStatus(verdict === "confirmed" ? "Confirmed " : "Cleared ", createUserText(conversation), undoButton);
    await loadList();
    const sameAccount = list.entries.filter((entry) => isAccountEntry(entry) && entry.author === account?.author);
    const unskipped = list.entries.filter((entry) => !skippedIds.has(getConversationIds(entry)[0]));
    if (view === getOpenCase()) await openBestCase([...sameAccount, ...unskipped]);
    if (countVerdict(verdict)) retrainAndReload();
  });
}

/** A verdict leaves the stack only when the server has answered, so a retry undoes the same one. */
function undoLastVerdict() {
  if (!undoStack.length) return showStatus("You have no verdict to undo in this tab. Older ones are under Verdicts.");
  return runDebounced(async () => {
    const [{ verdict }] = await undoVerdicts([undoStack.at(-1)]).catch((error) => {
      if (error.status === 400) undoStack.pop(); // The verdict has been erased.
      throw error;
    });
    undoStack.pop();
    navigateTo(`queue/${verdict.handle ?? ""}?${list.query}`, { state: { conversation: verdict.conversation } });
    if (summary.learned) retrainAndReload();
  });
}

async function retrainNow() {
  showStatus("Learning from the verdicts…");
  await retrainAndReload();
  showStatus(summary.learned ? "The queue is reranked." : "Learning starts with the first confirmed case.");
}

/** `step` is 1 or -1. From a case that is not in the list, the next entry is the first. */
function moveSelection(step) {
  const index = list.findIndex(selectedId);
  if (step < 0) return openFirstAvailable(list.entries.slice(0, Math.max(index, 0)).reverse());
  if (index >= 0) skippedIds.add(getConversationIds(list.entries[index])[0]);
  return openFirstAvailable(list.entries.slice(index + 1));
}

function openNextAccountConversation() {
  const entry = list.entries[list.findIndex(selectedId)];
  const ids = entry ? getConversationIds(entry) : [];
  if (ids.length > 1) return openSelectedCase(ids[(ids.indexOf(selectedId) + 1) % ids.length]);
}

/** A case that is not in the list is looked up, which also says why it is not queued. */
async function openCaseByHandle(handle) {
  const [listedId] = [...list.cases].find(([, listedCase]) => listedCase.handle === handle) ?? [];
  if (listedId && list.cases.get(listedId).waiting_seconds !== null) return openSelectedCase(listedId, { replace: true });
  const number = selectionNumber;
  try {
    const lookup = await requestJson("GET", `desk/cases/${handle}`);
    if (number === selectionNumber) await openSelectedCase(lookup.conversation, { lookup, replace: true });
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    showPlaceholder("Not found", DELETED_MESSAGE);
  }
}

async function renderPage(container, { argument: handle, query, state }) {
  const previousId = `${query}` === `${list.query}` ? caseView?.entry.conversation : null;
  const number = ++selectionNumber;
  if (!container.hasChildNodes()) setChildren(container, list.element, casePane).className = "";
  selectedId = null;
  list.query = query;
  await loadList();
  if (number !== selectionNumber) return;
  if (state.conversation) await openSelectedCase(state.conversation, { replace: true });
  else if (handle) await openCaseByHandle(handle);
  else await openBestCase(list.entries.filter((entry) => entry.conversation === previousId), { replace: true });
}

function hidePage() {
  selectionNumber++;
  selectedId = null;
  caseView?.transcript.hide();
}

async function refreshPage() {
  const wasEmpty = !caseView && !list.entries.some((entry) => getConversationIds(entry).some((id) => !list.holders.has(id)));
  const number = selectionNumber;
  await Promise.all([getOpenCase()?.refresh(), loadList()]);
  if (wasEmpty && number === selectionNumber) await openBestCase([], { replace: true });
}

export const queuePage = {
  name: "queue",
  title: "Queue",
  show: renderPage,
  hide: hidePage,
  refresh: refreshPage,
  shortcuts: {
    j: () => moveSelection(1),
    k: () => moveSelection(-1),
    t: () => getOpenCase()?.transcript.toggle(),
    m: () => getOpenCase()?.transcript.focusNextHighlight(),
    ".": () => getOpenCase()?.transcript.focusAdjacentMessage(1),
    ",": () => getOpenCase()?.transcript.focusAdjacentMessage(-1),
    w: () => getOpenCase()?.transcript.correctCurrentMessage(),
    n: () => getOpenCase()?.focusNote(),
    c: () => recordVerdict("confirmed"),
    x: () => recordVerdict("cleared"),
    u: undoLastVerdict,
    e: () => getOpenCase()?.exportCase(),
    a: () => list.selectUnit(list.unit === "account" ? "conversation" : "account"),
    o: openNextAccountConversation,
    l: retrainNow,
    escape: () => caseView?.transcript.hide(),
  },
};
