// The page: which charts there are, the summary, and the controls that all charts follow.

const byId = (id) => document.getElementById(id);
const PALETTE_SIZE = 8;
const CORPORA_AT_FIRST = 12;

const runs = JSON.parse(byId("runs").textContent).map((run, i) => ({
  ...run,
  isShown: true,
  // Past the palette, the golden angle keeps neighbours apart.
  color: i < PALETTE_SIZE ? `var(--run-${i})` : `hsl(${(i * 137.5) % 360} 60% var(--run-lightness))`,
}));
const view = { byTokens: false, isLog: false, zoom: null, range: [0, 1] };
const memoryUnit = byteUnit(Math.max(...runs.map((run) => run.summary.peak_memory_bytes)));
const charts = [];

function addChart(section, settings) {
  const curves = settings.curves.filter((curve) => curve.points.length > 0);
  if (curves.length === 0 && !settings.isWide) return;
  const chart = new Chart({ ...settings, curves }, view, zoomTo);
  charts.push(chart);
  byId(section).append(chart.element);
}

function addMainCharts() {
  const curves = (kind, table, metric, unit) =>
    runs.map((run) => ({ run, kind, points: pointsOf(run, run[table], metric, unit) }));
  const training = (metric, unit) => curves("training", "steps", metric, unit);
  const evaluations = (metric) => [
    ...curves("validation", "validations", metric),
    ...curves("final draw", "final_draws", metric),
    ...curves("test", "tests", metric),
  ];
  const loss = (metric) => [...training(metric), ...evaluations(metric)];
  const tables = runs.flatMap((run) => [run.steps, run.validations, run.final_draws, run.tests]);
  const keys = new Set(tables.flatMap((table) => Object.keys(table?.curves ?? {})));
  const otherLosses = [...keys].filter((key) => key.endsWith("_loss") && key !== "lm_loss");
  const fullNames = { sop_loss: "Sentence-order loss", moe_loss: "Expert balance loss" };
  const scales = training("loss_scale");
  const isScaled = scales.some(({ points }) => points.some((point) => point.high > 1));
  [
    { title: "Loss", isWide: true, curves: loss("lm_loss") },
    { title: "Validation loss", curves: evaluations("lm_loss") },
    ...otherLosses.map((key) => ({ title: fullNames[key] ?? key, curves: loss(key) })),
    { title: "Gradient norm", unit: "before clipping", curves: training("grad_norm") },
    { title: "Weight norm", curves: training("params_norm") },
    { title: "Learning rate", curves: training("learning_rate") },
    { title: "Loss scale", isLog: isScaled, curves: scales },
    { title: "Throughput", unit: "tokens/s", curves: training("tokens_per_second") },
    { title: "Peak memory", unit: memoryUnit.name, curves: training("peak_memory_bytes", memoryUnit.size) },
  ].forEach((settings) => addChart("charts", settings));
}

/** A blend can have thousands of corpora, so the rest wait for a click. */
function addCorpusCharts() {
  const corpora = new Map();
  for (const run of runs) {
    for (const { name, table } of run.corpora) {
      const curve = { run, kind: "validation", points: pointsOf(run, table, "lm_loss") };
      corpora.set(name, [...(corpora.get(name) ?? []), curve]);
    }
  }
  const add = (some) => some.forEach(([title, curves]) => addChart("corpora", { title, curves }));
  add([...corpora].slice(0, CORPORA_AT_FIRST));
  byId("corpora-title").hidden = corpora.size === 0;
  const button = byId("all-corpora");
  button.hidden = corpora.size <= CORPORA_AT_FIRST;
  button.textContent = `Show all ${whole(corpora.size)} corpora`;
  button.onclick = () => {
    button.hidden = true;
    add([...corpora].slice(CORPORA_AT_FIRST));
    redraw();
  };
}

function statusCell({ status, reason }) {
  const hint = status ? reason : "The file has no end line: the job still runs, or was killed.";
  const word = html("div", { "data-status": status }, status || "not ended");
  return html("td", { title: hint }, word, html("div", { class: "name reason" }, reason));
}

function addSummary() {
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
    ...ifAny(["Roll-backs", "rollbacks", whole]),
  ];
  const titles = ["Run", "Status", ...columns.map(([title]) => title)];
  document.querySelector("thead").append(html("tr", {}, ...titles.map((title) => html("th", {}, title))));
  for (const run of runs) {
    const { summary } = run;
    const cells = columns.map(([, key, format]) => html("td", {}, summary[key] === null ? "–" : format(summary[key])));
    run.row = html("tr", {}, html("td", {}, runLabel(run)), statusCell(summary), ...cells);
    document.querySelector("tbody").append(run.row);
  }
}

function addLegend() {
  for (const run of runs) {
    run.button = html("button", { class: "run", ...inColor(run) }, nameOf(run.name));
    run.button.onclick = ({ shiftKey }) => {
      if (shiftKey) runs.forEach((other) => (other.isShown = other === run));
      else run.isShown = !run.isShown;
      redraw();
    };
    byId("legend").append(run.button);
  }
}

/** The x values that the shown runs cover. A run that began at iteration 1 is drawn from 0. */
function wholeRange() {
  let [low, high] = [Infinity, -Infinity];
  for (const { run, points } of charts.flatMap((chart) => chart.curves)) {
    if (!run.isShown) continue;
    if (points[0].first <= 1 && !view.isLog) low = 0;
    for (const end of [...points.slice(0, 2), points.at(-1)].flatMap((point) => spanOf(point, view.byTokens))) {
      if (Scale.admits(end, view.isLog)) [low, high] = [Math.min(low, end), Math.max(high, end)];
    }
  }
  return low <= high ? [low, high] : [view.isLog ? 1 : 0, 10];
}

function zoomTo(range) {
  if (range && range[1] - range[0] < 1) return;
  view.zoom = range;
  redraw();
}

function redraw() {
  const press = (button, isPressed) => button.setAttribute("aria-pressed", isPressed);
  for (const run of runs) {
    press(run.button, run.isShown);
    run.row.classList.toggle("hidden-run", !run.isShown);
  }
  press(byId("iterations"), !view.byTokens);
  press(byId("tokens"), view.byTokens);
  press(byId("log-x"), view.isLog);
  byId("reset").hidden = !view.zoom;
  tooltip.hidden = true;
  view.range = view.zoom ?? wholeRange();
  for (const chart of charts) chart.draw();
}

function addControls() {
  const setAxis = (change) => () => {
    Object.assign(view, change());
    zoomTo(null);
  };
  byId("iterations").onclick = setAxis(() => ({ byTokens: false }));
  byId("tokens").onclick = setAxis(() => ({ byTokens: true }));
  byId("log-x").onclick = setAxis(() => ({ isLog: !view.isLog }));
  byId("reset").onclick = () => zoomTo(null);
  addEventListener("keydown", ({ key }) => key === "Escape" && zoomTo(null));

  const leaveAll = () => charts.forEach((chart) => chart.leave());
  addEventListener("pointerdown", leaveAll, { capture: true });
  addEventListener("scroll", leaveAll);

  const setDark = (isDark) =>
    byId("dark").setAttribute("aria-pressed", document.documentElement.classList.toggle("dark", isDark));
  const system = matchMedia("(prefers-color-scheme: dark)");
  setDark(system.matches);
  system.onchange = () => setDark(system.matches);
  byId("dark").onclick = () => setDark(undefined);
}

const heading = runs.length === 1 ? runs[0].name : `${runs.length} runs`;
document.querySelector("h1").textContent = heading;
document.title = `${heading} · Megalith report`;
byId("final-draw").hidden = !runs.some((run) => run.final_draws);
addLegend();
addSummary();
addMainCharts();
addCorpusCharts();
addControls();
redraw();
addEventListener("resize", redraw);
addEventListener("beforeprint", redraw);
