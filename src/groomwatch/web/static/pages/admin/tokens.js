// Lists, issues and revokes tokens.

import { requestJson } from "../../api.js";
import { createButton, createElement, createTable, createUserText, setChildren, showDialog } from "../../dom.js";
import { formatUnixTime } from "../../format.js";
import { createField, createInlineForm, createInput, createSelect } from "../../forms.js";
import { summary } from "../../summary.js";

const ROLES = ["reviewer", "backend", "admin"].map((role) => [role, role]);
const LIFETIMES = [[90, "In 90 days"], [1, "In 1 day"], [30, "In 30 days"], [365, "In a year"], ["", "Never"]];

async function issueToken(container, request) {
  const { token } = await requestJson("POST", "tokens", request);
  const message = createElement("p", "Copy the token for ", createUserText(request.name), " now. It is not shown again.");
  await showTokens(container, createElement("div.card", message, createElement("code.new-token", token)));
}

async function revokeToken(container, name) {
  const consequence = name === summary.name ? "It is yours, so you will be signed out." : "It stops working immediately.";
  const question = createElement("p", "Revoke the token of ", createUserText(name), `? ${consequence}`);
  if ((await showDialog("Revoke a token", question, { revoke: "Revoke", cancel: "Cancel" })) !== "revoke") return;
  await requestJson("DELETE", `tokens/${encodeURIComponent(name)}`);
  await showTokens(container);
}

/** `notice` is an optional element to show above the list. */
export async function showTokens(container, notice) {
  const tokens = await requestJson("GET", "tokens");
  const createRow = ({ name, role, expires_at: expiresAt, expired }) => [
    createUserText(name),
    role,
    [expiresAt === null ? "Never" : formatUnixTime(expiresAt), expired && [" ", createElement("span.tag.alert", "expired")]],
    createButton("", "Revoke", () => revokeToken(container, name), { name }),
  ];
  const fields = [
    createField("Name", createInput("name", { required: true })),
    createField("Role", createSelect("role", ROLES)),
    createField("Expires", createSelect("expires_in_days", LIFETIMES)),
  ];
  setChildren(
    container,
    createInlineForm(fields, "Issue a token", (request) => issueToken(container, request)),
    notice,
    createTable(["Name", "Role", "Expires", ""], tokens.map(createRow)),
  );
}
