// The administration page. Its sections are in admin/, at `#/admin/SECTION`.

import { createElement, setChildren } from "../dom.js";
import { showAuditLog } from "./admin/audit.js";
import { showErasure } from "./admin/erasure.js";
import { showTokens } from "./admin/tokens.js";

const SECTIONS = [
  { name: "audit", title: "Audit log", show: showAuditLog },
  { name: "erasure", title: "Erasure", show: showErasure },
  { name: "tokens", title: "Tokens", show: showTokens },
];

let pageContainer;

async function show(container, { argument }) {
  const section = SECTIONS.find(({ name }) => name === argument) ?? SECTIONS[0];
  const createLink = ({ name, title }) =>
    createElement("a", { href: `#/admin/${name}`, ariaCurrent: name === section.name ? "page" : null }, title);
  const content = createElement("div");
  const navigation = createElement("nav", { ariaLabel: "Administration" }, SECTIONS.map(createLink));
  pageContainer = setChildren(container, createElement("div.title", createElement("h1", section.title), navigation), content);
  await section.show(content);
}

/** A newly issued token must not stay in the document. */
const hide = () => setChildren(pageContainer);

export const adminPage = { name: "admin", title: "Admin", isAdminOnly: true, show, hide };
