// Formats numbers, names and times for display.

const DURATION_UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export const formatName = (name) => name.replaceAll("_", " ");
export const formatNumber = (number) => number.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${(100 * fraction).toFixed(2)}%`;

/** Format Unix time in the browser's time zone. */
export const formatUnixTime = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function formatDuration(seconds) {
  const [unit, length] = DURATION_UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? formatCount(Math.floor(seconds / length), unit) : "under a minute";
}

/** Convert a message's `time` to the browser's time zone. One without a zone is ambiguous, and is not changed. */
export function formatMessageTime(time) {
  if (/^\d{10}(\.\d+)?$/.test(time)) return formatUnixTime(Number(time));
  if (/^\d{13}$/.test(time)) return formatUnixTime(time / 1000);
  const hasZone = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]* ?(Z|UTC|[+-]\d\d:?\d\d)$/.test(time);
  return hasZone && Date.parse(time) ? formatUnixTime(Date.parse(time) / 1000) : time;
}
