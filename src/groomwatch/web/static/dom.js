// DOM construction. Strings become text nodes only, so user text is never parsed as markup.

// Control characters other than tab and newline, and the bidirectional overrides.
const UNSAFE_CHARACTERS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const STATUS_DURATION_MS = 8000;

let statusTimer;

const escapeUnsafeCharacters = (text) =>
  text.replace(UNSAFE_CHARACTERS, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
const isPlainObject = (value) => value?.constructor === Object;

export const getElement = (id) => document.getElementById(id);

/** Replace `parent`'s children. Arrays are flattened, and falsy values other than 0 are skipped. */
export function setChildren(parent, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity).filter((child) => child || child === 0)) {
    fragment.append(child instanceof Node ? child : escapeUnsafeCharacters(String(child)));
  }
  parent.replaceChildren(fragment);
  return parent;
}

/** `selector` is a tag with classes, such as "p.muted". A plain object before the children holds DOM properties. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = isPlainObject(children[0]) ? children.shift() : {};
  return Object.assign(setChildren(element, children), properties);
}

/** Isolate a user-supplied id or name, so that its text direction does not affect the text around it. */
export const createUserText = (text) => createElement("bdi", text);

/** `classes` is "" or such as ".primary". `key` is the shortcut to display. Other options are DOM properties. */
export function createButton(classes, label, onclick, { key, ...properties } = {}) {
  const shortcut = key && [" ", createElement("kbd", key)];
  return createElement(`button${classes}`, { type: "button", onclick, ...properties }, label, shortcut);
}

/** A button that is disabled, and shows `busyLabel`, until the asynchronous `action` settles. */
export function createAsyncButton(classes, label, busyLabel, action) {
  const button = createButton(classes, label, async () => {
    setChildren(button, busyLabel).disabled = true;
    try {
      await action();
    } finally {
      setChildren(button, label).disabled = false;
    }
  });
  return button;
}

/** On a narrow screen, each row becomes a block in which the cells are labelled with their headers. */
export function createTable(headers, rows) {
  const createCell = (content, index) => {
    const cell = createElement("td", content);
    cell.dataset.header = headers[index];
    return cell;
  };
  const head = createElement("thead", createElement("tr", headers.map((header) => createElement("th", header))));
  const body = createElement("tbody", rows.map((cells) => createElement("tr", cells.map(createCell))));
  return createElement("div.card.table-card", createElement("table", head, body));
}

/** Show a transient message in the live region. */
export function showStatus(...children) {
  setChildren(getElement("status"), children);
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => setChildren(getElement("status")), STATUS_DURATION_MS);
}

/** Resolve to the `value` of the button that closed a modal dialog, or to "" if it was cancelled. */
export function showDialog(title, content, buttonLabels) {
  const buttons = Object.entries(buttonLabels).map(([value, label], index) =>
    createElement(index ? "button" : "button.primary", { value }, label),
  );
  const form = createElement("form", { method: "dialog" }, createElement("h2", title), content, createElement("div.buttons", buttons));
  const dialog = createElement("dialog", { ariaLabel: title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/** Return a fieldset with one radio button for each of `labels`, and a getter for the selected index. */
export function createRadioGroup(legend, labels, selectedIndex = 0) {
  const radios = labels.map((_, index) =>
    createElement("input", { type: "radio", name: "choice", checked: index === selectedIndex, autofocus: index === selectedIndex }),
  );
  const options = createElement("div.options", radios.map((radio, index) => createElement("label", radio, labels[index])));
  return {
    element: createElement("fieldset", createElement("legend", legend), options),
    getSelectedIndex: () => radios.findIndex((radio) => radio.checked),
  };
}
