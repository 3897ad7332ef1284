// The tables: the summary, those that compare runs side by side, and the diagnoses.

const headRow = (titles) => html("thead", {}, html("tr", {}, ...titles.map((title) => html("th", {}, title))));

/** Fades while the run is hidden. */
function ofRun(run, element) {
  run.elements.push(element);
  return element;
}

function showTable(id, titles, rows) {
  const section = document.getElementById(id);
  section.hidden = rows.length === 0;
  if (rows.length > 0) section.querySelector("table").append(headRow(titles), html("tbody", {}, ...rows));
}

function statusCell({ status, reason }) {
  const hint = status ? reason : "The file has no end line: the job still runs, or was killed.";
  const word = html("div", { "data-status": status }, status || "not ended");
  return html("td", { title: hint }, word, html("div", { class: "name reason" }, reason));
}

function showSummary(runs) {
  const loss = (value) => (Math.abs(value) < 1e4 ? value.toFixed(4) : decimal(value));
  const bytes = (count) => `${decimal(count / byteUnit(count).size, 3)} ${byteUnit(count).name}`;
  const ifAny = (column) => (runs.some((run) => run.summary[column[1]] > 0) ? [column] : []);
  const columns = [
    ["Last loss", "last_loss", loss],
    ["Best validation", "best_validation", loss],
    ["Iterations", "iterations", whole],
    ["Tokens", "tokens", compact],
    ["Median tokens/s", "tokens_per_second", compact],
    ["Time in steps", "seconds", duration],
    ["Peak memory", "peak_memory_bytes", bytes],
    ...ifAny(["Skipped", "skipped", whole]),
    ...ifAny(["Restarts", "restarts", whole]),
    ...ifAny(["Rollbacks", "rollbacks", whole]),
  ];
  const rows = runs.map((run) => {
    const { summary, parent, branch } = run;
    const cells = columns.map(([, key, format]) => html("td", {}, summary[key] === null ? "–" : format(summary[key])));
    const origin = parent ? `from ${parent.name} at ${whole(branch.after_iteration)}` : "";
    const name = html("td", {}, runLabel(run), html("div", { class: "name origin", title: origin }, origin));
    return ofRun(run, html("tr", {}, name, statusCell(summary), ...cells));
  });
  showTable("summary", ["Run", "Status", ...columns.map(([title]) => title)], rows);
}

/** Each of `rows` is [title, run => text]. Where most runs agree, the others' values stand out. */
function showComparison(id, runs, rows) {
  const rowOf = ([title, textOf]) => {
    const texts = runs.map(textOf);
    const isCommon = (text) => 2 * texts.filter((other) => other === text).length > texts.length;
    const cell = (text, i) => ofRun(runs[i], html("td", { class: isCommon(text) ? "common" : "" }, html("div", {}, text)));
    return html("tr", {}, html("th", { scope: "row" }, title), ...texts.map(cell));
  };
  showTable(id, ["", ...runs.map((run) => ofRun(run, runLabel(run)))], rows.map(rowOf));
}

function showSettings(runs) {
  const known = runs.filter((run) => run.settings);
  const flags = [...new Set(known.flatMap((run) => Object.keys(run.settings)))].sort();
  showComparison("settings", known, flags.map((flag) => [flag, (run) => run.settings[flag] || "–"]));
  const unknown = runs.filter((run) => !run.settings).map((run) => run.name);
  const note = document.getElementById("unknown-settings");
  note.hidden = unknown.length === 0 || flags.length === 0;
  if (!note.hidden) note.textContent = `Left out, with no checkpoint beside the metrics file: ${unknown.join(", ")}`;
}

function showDiagnoses(runs) {
  const rowOf = (run, { iteration, problem, layer, finding, samples, command }) => {
    const lossOf = ({ loss }) => html("span", { class: "common" }, ` (${loss === null ? "not finite" : decimal(loss, 3)})`);
    const named = samples.flatMap((one, i) => [i > 0 ? ", " : "", html("span", { class: "sample" }, `${one.sample}`, lossOf(one))]);
    const shell = html("details", {}, html("summary", {}, "Command"), html("code", {}, command));
    const cells = [
      [runLabel(run)],
      [whole(iteration)],
      [problem],
      [html("b", {}, layer), html("div", { class: "common" }, finding)],
      [...named, command && shell],
    ];
    return ofRun(run, html("tr", {}, ...cells.map((cell) => html("td", {}, ...cell))));
  };
  const titles = ["Run", "Iteration", "Problem", "First layer that went wrong", "Samples with the highest loss"];
  showTable("diagnoses", titles, runs.flatMap((run) => run.diagnoses.map((diagnosis) => rowOf(run, diagnosis))));
}
