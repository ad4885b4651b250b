// Undoes verdicts, and reports what changed.

import { requestJson } from "../api.js";
import { createUserText, showStatus } from "../dom.js";
import { formatCount } from "../format.js";
import { saveDraft } from "./drafts.js";

/** Undo the verdicts with `ids`, and return the server's results. A single verdict's note becomes a draft again. */
export async function undoVerdicts(ids) {
  const results = await requestJson("POST", "desk/verdicts/undo", { ids });
  if (results.length !== 1) {
    showStatus(`Undid ${formatCount(results.filter(({ changed }) => changed).length, "verdict")}.`);
    return results;
  }
  const [{ changed, verdict, current }] = results;
  const conversation = createUserText(verdict.conversation);
  const outcome = changed ? ["Undid the verdict on ", conversation, "."] : ["The verdict on ", conversation, " was already undone."];
  showStatus(createUserText([outcome, current && ` It stands as ${current.verdict} by ${current.reviewer}.`]));
  if (changed && verdict.handle) saveDraft(verdict.handle, verdict.note);
  return results;
}
