// The verdicts page: the team's current verdicts, to open, undo or export.

import { downloadFile, requestJson } from "../api.js";
import { createButton, createElement, createTable, setChildren } from "../dom.js";
import { runDebounced } from "../review/debounce.js";
import { retrainRanking } from "../review/reranking.js";
import { createCaseLink } from "../review/tags.js";
import { undoVerdicts } from "../review/undo.js";
import { createVerdictCells, VERDICT_HEADERS } from "../review/verdict_history.js";
import { navigateTo } from "../router.js";
import { loadSummary, summary } from "../summary.js";

const PAGE_SIZE = 100;
const FILTER_LABELS = { "": "All", confirmed: "Confirmed", cleared: "Cleared" };

function navigateToVerdicts(parameters) {
  navigateTo(`verdicts?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`);
}

async function renderPage(container, route) {
  const filter = route.query.get("verdict") ?? "";
  // One extra record shows whether an older page exists.
  const [records] = await Promise.all([requestJson("GET", `desk/verdicts?limit=${PAGE_SIZE + 1}&${route.query}`), loadSummary()]);
  const verdicts = records.slice(0, PAGE_SIZE);
  const undoVerdict = async (id) => {
    await undoVerdicts([id]);
    await renderPage(container, route);
    if (summary.learned) retrainRanking();
  };
  const createRow = (verdict) => [
    createCaseLink(verdict),
    ...createVerdictCells(verdict),
    createButton(".debounced", "Undo", () => runDebounced(() => undoVerdict(verdict.id))),
  ];
  const filterButtons = Object.entries(FILTER_LABELS).map(([verdict, label]) =>
    createButton("", label, () => navigateToVerdicts({ verdict }), { ariaPressed: verdict === filter }),
  );
  const exportButton = createButton("", "Export the verdict file", () => downloadFile("verdicts.csv", "GET", "desk/verdicts.csv"));
  setChildren(
    container,
    createElement("div.title", createElement("h1", "Verdicts"), summary.confirmed + summary.cleared > 0 && exportButton),
    createElement("p.muted", `${summary.confirmed} confirmed and ${summary.cleared} cleared.`),
    createElement("div.buttons", { role: "group", ariaLabel: "Filter" }, filterButtons),
    verdicts.length > 0 && createTable(["Conversation", ...VERDICT_HEADERS, ""], verdicts.map(createRow)),
    createElement(
      "p.buttons",
      route.query.has("before") && createButton("", "Newest", () => navigateToVerdicts({ verdict: filter })),
      records.length > PAGE_SIZE && createButton("", "Older", () => navigateToVerdicts({ verdict: filter, before: verdicts.at(-1).id })),
    ),
  );
}

export const verdictsPage = { name: "verdicts", title: "Verdicts", show: renderPage };
