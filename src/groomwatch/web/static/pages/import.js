// The import page, for a team with no live feed.

import { requestJson } from "../api.js";
import { createAsyncButton, createButton, createElement, createTable, createUserText, getElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

const FIELD_LABELS = {
  conversation: "Conversation", author: "Author", text: "Text", time: "Time", recipient: "Recipient", id: "Message id",
  line: "Line", age: "Author's age", minor: "Author is a minor", recipient_age: "Recipient's age", recipient_minor: "Recipient is a minor",
};
const ENCODING_LABELS = {
  "utf-8": "UTF-8", cp1252: "Western European (Windows)", mac_roman: "Western European (Mac)", cp1250: "Central European (Windows)",
  cp1251: "Cyrillic (Windows)", cp1253: "Greek (Windows)", cp1254: "Turkish (Windows)", cp1255: "Hebrew (Windows)",
  cp1256: "Arabic (Windows)", cp932: "Japanese (Shift JIS)", gb18030: "Chinese (GB 18030)", cp950: "Chinese (Big5)",
  cp949: "Korean", "utf-16-le": "UTF-16",
};

const formatSkipped = (skipped) => Object.entries(skipped).map(([reason, count]) => ` Skipped, ${reason}: ${count}.`);

function formatImportResult({ accepted, duplicates, warnings, skipped }) {
  return [
    `${formatCount(accepted, "new message")}.`,
    duplicates > 0 && ` Duplicates: ${duplicates.toLocaleString("en")}.`,
    warnings > 0 && ` Flagged for review: ${formatCount(warnings, "conversation")}.`,
    formatSkipped(skipped),
  ];
}

/** An upload is a file, the options that the user chose for it, and the card that shows it. */
function sendUpload(path, { file, columns, encoding }) {
  const entries = Object.entries(columns).map(([field, name]) => `${field}=${name}`);
  const headers = { "File-Name": encodeURIComponent(file.name), Columns: encodeURIComponent(entries.join(",")), Encoding: encoding };
  return requestJson("POST", path, file, headers);
}

function renderCard({ card, file }, ...content) {
  setChildren(card, createElement("h2", createUserText(file.name)), content);
}

function createSelect(name, label, labelsByValue, selectedValue, onSelect) {
  const options = labelsByValue.map(([value, text]) => createElement("option", { value, selected: value === selectedValue }, text));
  return createElement("label", label, createElement("select", { name, onchange: ({ target }) => onSelect(target.value) }, options));
}

function createOptionPickers(upload, { headers, columns }) {
  const selectColumn = (field) => (name) => {
    upload.columns[field] = name;
    if (!name && ["author", "text"].includes(field)) delete upload.columns[field]; // These cannot be disabled.
    return previewUpload(upload, field);
  };
  const selectEncoding = (encoding) => previewUpload(Object.assign(upload, { encoding }), "encoding");
  const choices = [["", "None"], ...headers.map((name) => [name, name])];
  return createElement(
    "div.import-options",
    createSelect("encoding", "Encoding", Object.entries(ENCODING_LABELS), upload.encoding, selectEncoding),
    headers.length > 0 && Object.entries(FIELD_LABELS).map(([field, label]) =>
      createSelect(field, label, choices, upload.columns[field] ?? columns[field] ?? "", selectColumn(field))),
  );
}

function describePreview(preview) {
  const rows = preview.sample.map(({ conversation, author, time, text }) => [conversation, author, time, text].map(createUserText));
  return [
    createElement("p", `${preview.format}: ${formatCount(preview.messages, "message")} in `,
      `${formatCount(preview.conversations, "conversation")}.`, formatSkipped(preview.skipped)),
    createTable(["Conversation", "Author", "Time", "Text"], rows),
  ];
}

async function previewUpload(upload, focusedName) {
  const requestNumber = ++upload.requestCount;
  upload.card.querySelector(".primary")?.setAttribute("disabled", "");
  const preview = await sendUpload("imports/preview", upload).catch((error) => ({ error: error.message, headers: [], columns: {} }));
  if (requestNumber !== upload.requestCount) return; // The options changed meanwhile.
  const importButton = createAsyncButton(".primary", "Import", "Importing…", async () => {
    renderCard(upload, createElement("p", formatImportResult(await sendUpload("imports", upload))));
  });
  importButton.disabled = Boolean(preview.error);
  renderCard(
    upload,
    preview.headers.length > 0 && createElement("p.muted.headers", "Headers: ", createUserText(preview.headers.join(", "))),
    preview.error && createElement("p.notice", preview.error),
    createOptionPickers(upload, preview),
    !preview.error && describePreview(preview),
    createElement("div.buttons", importButton, createButton("", "Discard", () => upload.card.remove())),
  );
  upload.card.querySelector(`[name=${focusedName}]`)?.focus();
}

async function previewFiles({ target: input }) {
  const uploads = [...input.files].map((file) => ({ file, columns: {}, encoding: "utf-8", requestCount: 0, card: createElement("li.card") }));
  input.value = "";
  for (const upload of uploads) renderCard(upload, createElement("p.muted", "Reading…"));
  getElement("import-results").prepend(...uploads.map(({ card }) => card));
  for (const upload of uploads) await previewUpload(upload);
}

function createForm() {
  return createElement(
    "form.card",
    createElement("p", "A table of messages (CSV, Excel, Parquet or JSONL), PAN12 XML, or an export from WhatsApp, ",
      "Telegram, Discord, Slack, Matrix or Messenger. You see a preview first. Importing a file twice changes nothing."),
    createElement("label", { htmlFor: "files" }, "Files"),
    createElement("input", { id: "files", type: "file", multiple: true, onchange: previewFiles }),
  );
}

function renderPage(container) {
  if (!container.hasChildNodes()) {
    const results = createElement("ul", { id: "import-results", ariaLive: "polite" });
    setChildren(container, createElement("h1", "Import chats"), createForm(), results);
  }
  getElement("files").focus();
}

export const importPage = { name: "import", title: "Import", show: renderPage };
