// A verdict or an undo puts another record under the pointer, so the second tap of a double tap must be ignored.

const COOLDOWN_MS = 500;

/** Run `action`, unless another is running or ended less than COOLDOWN_MS ago. */
export async function runDebounced(action) {
  if (document.body.classList.contains("busy")) return;
  document.body.classList.add("busy");
  try {
    await action();
  } finally {
    setTimeout(() => document.body.classList.remove("busy"), COOLDOWN_MS);
  }
}
