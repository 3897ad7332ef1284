// The box that gives the values and the marks under the pointer.

const MOST_TOOLTIP_ROWS = 10;
const tooltip = document.getElementById("tooltip");

function valueRow({ run, kind, point }, withRange) {
  const { first, last, count, skipped, tokens, mean, low, high, peakAt, smooth } = point;
  const prefix = kind === "training" ? "" : `${kind}, `;
  const place = count > 1 ? `mean of ${whole(first)}–${whole(last)}` : `iteration ${whole(last)}`;
  const consumed = Number.isFinite(tokens[1]) ? ` · ${compact(tokens[1])} tokens` : "";
  const details = [prefix + place + consumed];
  if (withRange && low < high) details.push(`from ${decimal(low)} to ${decimal(high)}, highest at ${whole(peakAt)}`);
  if (Number.isFinite(smooth)) details.push(`smoothed: ${decimal(smooth)}`);
  if (skipped) details.push(count > 1 ? `${whole(skipped)} skipped` : "skipped");
  return tooltipRow(run, mean === null ? "no value" : decimal(mean), details);
}

function tooltipRow(run, value, details) {
  const lines = details.map((detail) => html("div", { class: "detail" }, detail));
  return html("div", {}, runLabel(run, html("b", {}, value)), ...lines);
}

/** What happened to a run, as the charts mark it and the tooltip tells it. */
function eventsOf({ seams, diagnoses, branch, parent }) {
  const restart = ({ kind, after_iteration: iteration, reached, reason }) => {
    const place = `after iteration ${whole(iteration)}` + (reached > iteration ? `, back from ${whole(reached)}` : "");
    const cause = kind === "rollback" ? reason : reason && `the job before: ${reason}`;
    return { kind, iteration, title: kind === "rollback" ? "Rollback" : "Restart", details: cause ? [place, cause] : [place] };
  };
  const diagnosis = ({ iteration, problem, layer, finding }) => {
    const details = [`iteration ${whole(iteration)}: ${problem}`, `${layer}: ${finding}`];
    return { kind: "diagnosis", iteration, title: "Diagnosis", details };
  };
  const fork = ({ after_iteration: iteration }) => {
    const details = [`from ${parent.name}, after iteration ${whole(iteration)}`];
    return { kind: "branch", iteration, title: "Branch", details };
  };
  return [...(branch ? [fork(branch)] : []), ...seams.map(restart), ...diagnoses.map(diagnosis)];
}

/** Beside the pointer, or above a finger, and always within the window. */
function showTooltip({ clientX, clientY, pointerType }, rows) {
  const more = rows.length - MOST_TOOLTIP_ROWS;
  const rest = more > 0 ? [html("div", { class: "detail" }, `and ${more} more`)] : [];
  tooltip.replaceChildren(...rows.slice(0, MOST_TOOLTIP_ROWS), ...rest);
  tooltip.hidden = rows.length === 0;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const room = document.documentElement.clientWidth;
  const within = (start, size, limit) => `${Math.max(8, Math.min(start, limit - size - 8))}px`;
  const beside = clientX + width + 24 < room ? clientX + 16 : clientX - width - 16;
  const isTouch = pointerType === "touch";
  tooltip.style.left = within(isTouch ? clientX - width / 2 : beside, width, room);
  tooltip.style.top = within(isTouch ? clientY - height - 36 : clientY + 14, height, innerHeight);
}
