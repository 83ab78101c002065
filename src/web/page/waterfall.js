// One boot, with a bar for the wait before each step.

import { duration, h, prose, when } from "./dom.js";

/** A longer wait is drawn cut short, so that a shutdown next week does not flatten the boot. */
const LONGEST_MS = 20 * 60e3;

/** `waiting` is how long the next step has been waited for, if it has. */
export function waterfall(steps, waiting) {
  const rows = [...steps];
  if (waiting) {
    const [outcome, detail] = waiting.overdue ? ["overdue", "Overdue"] : ["waiting", "Waiting…"];
    rows.push({ stage: "next", outcome, detail, took: waiting.took });
  }
  const isCut = (row) => row.took > LONGEST_MS || row.outcome === "overdue";
  const usual = rows.filter((row) => !isCut(row)).reduce((sum, row) => sum + row.took, 0) || 1;
  const length = (row) => (isCut(row) ? Math.min(row.took, usual / 2) : row.took);
  const whole = rows.reduce((sum, row) => sum + length(row), 0) || 1;
  let start = 0;
  const line = (row) => {
    const bar = h(length(row) < row.took ? "span.bar.cut" : "span.bar", { "--from": start / whole, "--size": length(row) / whole });
    start += length(row);
    const flag = ["failed", "warning"].includes(row.outcome) && h("b", `${row.outcome}: `);
    return h(
      `li.${row.outcome}`,
      { title: row.at && when(row.at) },
      h("span.stage", row.stage),
      h("span.detail", flag, prose(row.detail)),
      h("span.track", bar),
      h("span.took", row === rows[0] && !row.took ? "" : duration(row.took)),
    );
  };
  return h("ol.waterfall", rows.map(line));
}
