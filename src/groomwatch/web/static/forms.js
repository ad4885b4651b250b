// Forms whose labelled fields are laid out in a row.

import { createElement } from "./dom.js";

export const createField = (label, control) => createElement("label", createElement("span.muted", label), control);
export const createInput = (name, properties) => createElement("input", { name, autocomplete: "off", ...properties });
export const createSelect = (name, options) =>
  createElement("select", { name }, options.map(([value, label]) => createElement("option", { value }, label)));

/** `onSubmit` receives the non-empty fields' values by name. The button is disabled until it settles. */
export function createInlineForm(fields, buttonLabel, onSubmit) {
  const button = createElement("button.primary", buttonLabel);
  const form = createElement("form.inline-form", fields, button);
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    try {
      await onSubmit(Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== "")));
    } finally {
      button.disabled = false;
    }
  };
  return form;
}
