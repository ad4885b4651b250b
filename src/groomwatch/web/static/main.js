// The application shell: sign-in, navigation and keyboard dispatch.

import { requestJson, tokenStorage } from "./api.js";
import { createElement, getElement, setChildren, showStatus } from "./dom.js";
import { PAGES } from "./pages.js";
import { getRoute, navigateTo } from "./router.js";
import { loadSummary, summary } from "./summary.js";

const REFRESH_INTERVAL_MS = 30_000; // Well below the lifetime of a claim.
const REPEATABLE_KEYS = ["j", "k"]; // Auto-repeat must not record verdicts.

let currentPage = null;

const getPermittedPages = () => PAGES.filter((page) => !page.isAdminOnly || summary.role === "admin");
const getListedPages = () => getPermittedPages().filter((page) => !page.isUnlisted);
const refreshPage = () => document.hidden || currentPage?.refresh?.();
const releaseClaim = () => currentPage && requestJson("DELETE", "desk/claim").catch(() => {});

async function renderRoute() {
  const route = getRoute();
  const page = getPermittedPages().find((page) => page.name === route.pageName) ?? PAGES[0];
  if (page !== currentPage) currentPage?.hide?.();
  currentPage = page;
  document.title = `${page.title} · Groomwatch`;
  const createLink = ({ name, title }) =>
    createElement("a", { href: `#/${name}`, ariaCurrent: name === page.name ? "page" : null }, title);
  setChildren(getElement("navigation"), getListedPages().map(createLink));
  for (const { name } of PAGES) getElement(name).hidden = name !== page.name;
  await page.show(getElement(page.name), route);
}

function showSignIn(message) {
  setChildren(getElement("sign-in-error"), message);
  getElement("sign-in").hidden = false;
  getElement("token").focus();
}

/** Without a token, the request succeeds only if a trusted proxy identifies the reviewer. */
async function signIn() {
  try {
    await loadSummary();
  } catch (error) {
    if (error.status !== 401) return showSignIn(error.message);
    const hadToken = tokenStorage.get() !== null;
    tokenStorage.clear();
    return showSignIn(hadToken && "That token is unknown, expired or revoked. Draft notes are kept until this tab closes.");
  }
  getElement("sign-in").hidden = true;
  getElement("desk").hidden = false;
  getElement("sign-out").hidden = tokenStorage.get() === null;
  await renderRoute();
}

/** The reload removes all chat text from memory. */
function signOut() {
  releaseClaim();
  currentPage = null;
  sessionStorage.clear();
  history.replaceState(null, "", location.pathname);
  location.reload();
}

function findShortcut(key) {
  if (key === "/") return () => getElement("search-id").focus();
  if (key === "?") return () => getElement("shortcuts").showModal();
  const page = getListedPages()[Number(key) - 1];
  return page ? () => navigateTo(page.name) : currentPage.shortcuts?.[key];
}

function handleKeyDown(event) {
  if (!currentPage || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  if (event.target.matches("input:not([type=file], [type=checkbox]), select, textarea")) {
    if (key === "escape") event.target.blur();
    return;
  }
  const handler = findShortcut(key);
  if (!handler || (event.repeat && !REPEATABLE_KEYS.includes(key))) return;
  event.preventDefault();
  handler();
}

function handleRejection(event) {
  if (event.reason.status !== undefined) event.preventDefault(); // A RequestError is expected, so it is not logged.
  if (event.reason.status === 401) location.reload(); // `signIn` then reports the invalid token.
  else showStatus(createElement("span.error", event.reason.message));
}

getElement("status").before(...PAGES.map(({ name }) => createElement("main.page", { id: name, hidden: true })));
addEventListener("keydown", handleKeyDown);
addEventListener("pagehide", releaseClaim);
addEventListener("popstate", () => currentPage && renderRoute());
addEventListener("unhandledrejection", handleRejection);
getElement("show-shortcuts").onclick = findShortcut("?");
getElement("search").onsubmit = (event) => {
  event.preventDefault();
  navigateTo("account", { state: { id: getElement("search-id").value, isSearch: true } });
  event.target.reset();
  getElement("search-id").blur();
};
getElement("sign-out").onclick = signOut;
getElement("sign-in").onsubmit = (event) => {
  event.preventDefault();
  tokenStorage.set(getElement("token").value.trim());
  getElement("token").value = "";
  signIn();
};
document.addEventListener("visibilitychange", refreshPage);
setInterval(refreshPage, REFRESH_INTERVAL_MS);
signIn();
