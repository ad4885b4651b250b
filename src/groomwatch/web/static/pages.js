// The page registry, in the order of the navigation bar and its number keys. A page is an object with:
//
//   name                     The first segment of its URL, and the id of its <main> element.
//   title                    Its label in the navigation bar.
//   show(container, route)   Renders it into its <main> element. `route` is from `getRoute`.
//   isAdminOnly, isUnlisted  Optional. An unlisted page has no link in the navigation bar.
//   hide(), refresh()        Optional. Called on leaving the page, and periodically while it is visible.
//   shortcuts                Optional. A handler for each lowercase key name.

import { accountPage } from "./pages/account.js";
import { adminPage } from "./pages/admin.js";
import { correctionsPage } from "./pages/corrections.js";
import { importPage } from "./pages/import.js";
import { learningPage } from "./pages/learning.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { verdictsPage } from "./pages/verdicts.js";

export const PAGES = [
  queuePage,
  verdictsPage,
  accountPage,
  learningPage,
  importPage,
  overviewPage,
  adminPage,
  correctionsPage,
];
