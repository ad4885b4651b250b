// Draft notes, by reviewer and case handle. They outlive a reload and a revoked token, but not the tab.

import { summary } from "../summary.js";

const getStorageKey = (handle) => `draft:${handle}:${summary.name}`;

export const loadDraft = (handle) => sessionStorage.getItem(getStorageKey(handle)) ?? "";

/** An empty `note` deletes the draft. */
export function saveDraft(handle, note) {
  if (note) sessionStorage.setItem(getStorageKey(handle), note);
  else sessionStorage.removeItem(getStorageKey(handle));
}
