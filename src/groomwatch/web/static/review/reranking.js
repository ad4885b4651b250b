// Retrains the queue's ranking on the verdicts, one request at a time.

import { requestJson } from "../api.js";
import { summary } from "../summary.js";

const RETRAIN_INTERVAL = 5; // Cleared verdicts. A confirmed one retrains immediately.

let clearedCount = 0;
let runningRequest = null;

export async function retrainRanking() {
  while (runningRequest) await runningRequest.catch(() => {});
  clearedCount = 0;
  runningRequest = requestJson("POST", "learn").finally(() => (runningRequest = null));
  return runningRequest;
}

/** Count a verdict, and return whether the ranking is due to be retrained. */
export function countVerdict(verdict) {
  clearedCount += verdict === "confirmed" ? RETRAIN_INTERVAL : 1;
  return summary.confirmed > 0 && clearedCount >= RETRAIN_INTERVAL && !runningRequest;
}
