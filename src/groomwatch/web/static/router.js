// Hash routing. A route is `#/PAGE/ARGUMENT?QUERY`. Ids go in `state`, which is not in the URL but survives a reload.

export function getRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [pageName, argument = ""] = path.split("/");
  return { pageName, argument, query: new URLSearchParams(query), state: history.state ?? {} };
}

/** Change the URL without rendering. `path` is such as "queue/12?by=account". */
export function updateUrl(path, { state = null, replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](state, "", `#/${path}`);
}

/** Change the URL, and render its page. */
export function navigateTo(path, options) {
  updateUrl(path, options);
  dispatchEvent(new PopStateEvent("popstate"));
}
