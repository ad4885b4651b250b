// Bar charts. Bars are SVG that stretches to its container, and labels are HTML, so text keeps its size.

import { createElement } from "./dom.js";
import { formatNumber } from "./format.js";

const BAR_GAP = 0.15; // As a fraction of a bar's slot.

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createPlot = (width, attributes, bars) =>
  createSvgElement("svg", { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", ...attributes }, ...bars);

/** Stacked columns, one for each of `labels`. Each of `series` is `{ name, values }`, from the bottom up. */
export function createColumnChart(title, labels, series) {
  const totals = labels.map((_, index) => series.reduce((sum, { values }) => sum + values[index], 0));
  const maximum = Math.max(1, ...totals);
  const bars = labels.flatMap((label, index) => {
    let y = 1;
    return series.map(({ name, values }, seriesIndex) => {
      const height = values[index] / maximum;
      y -= height;
      const attributes = { x: index + BAR_GAP / 2, y, width: 1 - BAR_GAP, height, class: `series-${seriesIndex}` };
      const tooltip = createSvgElement("title", {}, `${label}: ${formatNumber(values[index])} ${name}`);
      return createSvgElement("rect", attributes, tooltip);
    });
  });
  const summaries = series.map(({ name, values }) => `${formatNumber(values.reduce((sum, value) => sum + value, 0))} ${name}`);
  return createElement(
    "section.card.column-chart",
    createElement("h2", title),
    createElement("p.muted.legend", summaries.map((text, index) => createElement("span", createElement(`i.series-${index}`), text))),
    createElement("div.muted", formatNumber(maximum)),
    createPlot(labels.length, { role: "img", "aria-label": `${title}: ${summaries.join(", ")}` }, bars),
    createElement("div.muted.axis", createElement("span", labels[0]), createElement("span", labels.at(-1))),
  );
}

/** Horizontal bars. Each of `rows` is `[label, value]`. With no rows, only the title and `caption` are shown. */
export function createBarChart(title, caption, rows, formatValue = formatNumber) {
  const maximum = Math.max(...rows.map(([, value]) => value)) || 1;
  const createRow = ([label, value]) => [
    createElement("span", label),
    createPlot(1, { "aria-hidden": true }, [createSvgElement("rect", { width: value / maximum, height: 1, class: "series-0" })]),
    createElement("span.value", formatValue(value)),
  ];
  return createElement(
    "section.card",
    createElement("h2", title),
    createElement("p.muted", caption),
    createElement("div.bar-chart", rows.map(createRow)),
  );
}
