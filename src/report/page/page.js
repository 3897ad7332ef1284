// The page: which charts and tables there are, and the controls that all charts follow.

const byId = (id) => document.getElementById(id);
const PALETTE_SIZE = 8;
const CORPORA_AT_FIRST = 12;

const runs = JSON.parse(byId("runs").textContent).map((run, i) => ({
  ...run,
  isShown: true,
  elements: [],
  // Past the palette, the golden angle keeps neighbours apart.
  color: i < PALETTE_SIZE ? `var(--run-${i})` : `hsl(${(i * 137.5) % 360} 60% var(--run-lightness))`,
}));
for (const run of runs) {
  run.parent = runs[run.branch?.parent];
  run.events = eventsOf(run);
}
const view = { byTokens: false, isLog: false, zoom: null, range: [0, 1], smoothing: 1, measure: "Activations", isRelative: false };
const memoryUnit = byteUnit(Math.max(...runs.map((run) => run.summary.peak_memory_bytes)));
const charts = [];
const constants = [];

/** A curve for each run. Only those that are drawn as lines go on from a parent's. */
function curvesOf(kind, ownPoints) {
  const isLine = kind === "training" || kind === "validation";
  return runs
    .map((run) => ({ run, kind, points: ownPoints(run) }))
    .filter((curve) => curve.points.length > 0)
    .map((curve) => ({ ...curve, inherited: isLine ? inheritedPoints(curve.run, ownPoints) : [] }));
}

/** Each run's value, if none of them ever changes. A single point does not tell. */
function constantValues({ curves, tolerance = 0 }) {
  const values = new Map();
  for (const run of new Set(curves.map((curve) => curve.run))) {
    const own = curves.filter((curve) => curve.run === run);
    values.set(run, constantOf(own.flatMap((curve) => curve.points), tolerance));
  }
  const isKnown = curves.some(({ points }) => points.length > 1 || points[0].count > 1);
  return isKnown && ![...values.values()].includes(undefined) ? values : null;
}

function addPlot(section, plot) {
  charts.push(plot);
  byId(section).append(plot.element);
}

function addChart(section, settings) {
  const { title, unit, curves, isWide } = settings;
  if (curves.length === 0 && !isWide) return;
  const values = !isWide && section === "charts" && constantValues(settings);
  if (!values) return addPlot(section, new Chart(settings, view, zoomTo));
  constants.push([unit ? `${title} (${unit})` : title, (run) => (values.has(run) ? decimal(values.get(run), 4) : "–")]);
}

function addMainCharts() {
  const curves = (kind, table, metric, unit) => curvesOf(kind, (run) => pointsOf(run, run[table], metric, unit));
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
    { title: "Loss", isWide: true, isNoisy: true, curves: loss("lm_loss") },
    { title: "Validation loss", curves: evaluations("lm_loss") },
    ...otherLosses.map((key) => ({ title: fullNames[key] ?? key, isNoisy: true, curves: loss(key) })),
    { title: "Gradient norm", unit: "before clipping", isNoisy: true, curves: training("grad_norm") },
    { title: "Weight norm", curves: training("params_norm") },
    { title: "Learning rate", curves: training("learning_rate") },
    { title: "Loss scale", isLog: isScaled, curves: scales },
    { title: "Throughput", unit: "tokens/s", isNoisy: true, curves: training("tokens_per_second") },
    { title: "Peak memory", unit: memoryUnit.name, tolerance: 0.01, curves: training("peak_memory_bytes", memoryUnit.size) },
  ].forEach((settings) => addChart("charts", settings));
}

function addScores() {
  const titleOf = ({ task, metric }) => `${task} · ${metric}`;
  const titles = [...new Set(runs.flatMap((run) => run.scores.map(titleOf)))];
  const scoreOf = (run, title) => run.scores.find((score) => titleOf(score) === title);
  const latest = (title) => (run) => (scoreOf(run, title) ? decimal(scoreOf(run, title).last, 4) : "–");
  showComparison("benchmarks", runs.filter((run) => run.scores.length > 0), titles.map((title) => [title, latest(title)]));
  for (const title of titles) {
    const curves = curvesOf("validation", (run) => pointsOf(run, scoreOf(run, title)?.table, "score"));
    const isCurve = curves.some(({ points, inherited }) => points.length + inherited.length > 1);
    if (isCurve && !constantValues({ curves })) addChart("scores", { title, curves });
  }
}

function addHeatMaps() {
  const measured = runs.filter((run) => run.layers);
  byId("layers").hidden = measured.length === 0;
  for (const run of measured) addPlot("heat-maps", new HeatMap(run, view, zoomTo));
  const choose = (change) => () => {
    Object.assign(view, change());
    redraw();
  };
  for (const measure of Object.keys(LAYER_MEASURES)) {
    byId("measures").append(Object.assign(html("button", {}, measure), { onclick: choose(() => ({ measure })) }));
  }
  byId("relative").onclick = choose(() => ({ isRelative: !view.isRelative }));
}

/** A blend can have thousands of corpora, so the rest wait for a click. */
function addCorpusCharts() {
  const tables = new Map(runs.map((run) => [run, new Map(run.corpora.map(({ name, table }) => [name, table]))]));
  const corpora = new Set(runs.flatMap((run) => run.corpora.map((corpus) => corpus.name)));
  const curvesFor = (name) => curvesOf("validation", (run) => pointsOf(run, tables.get(run).get(name), "lm_loss"));
  const add = (some) => some.forEach((title) => addChart("corpora", { title, curves: curvesFor(title) }));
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
  for (const { run, inherited, points: own } of charts.flatMap((chart) => chart.curves)) {
    if (!run.isShown) continue;
    const points = [...inherited.slice(0, 2), ...own.slice(0, 2), own.at(-1)];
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
    for (const element of run.elements) element.classList.toggle("hidden-run", !run.isShown);
  }
  press(byId("iterations"), !view.byTokens);
  press(byId("tokens"), view.byTokens);
  press(byId("log-x"), view.isLog);
  press(byId("relative"), view.isRelative);
  for (const button of byId("measures").children) press(button, button.textContent === view.measure);
  byId("smoothing-steps").textContent = view.smoothing > 1 ? `${compact(view.smoothing)} steps` : "off";
  view.levels = levelRange(runs.filter((run) => run.layers && run.isShown), view);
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

  // 1, 2, 5, 10… steps, up to a fifth of the longest run.
  const stepsAt = (notch) => [1, 2, 5][notch % 3] * 10 ** Math.floor(notch / 3);
  const longest = Math.max(50, ...runs.map((run) => run.summary.iterations));
  const slider = byId("smoothing");
  slider.max = Math.floor(3 * Math.log10(longest / 5));
  slider.oninput = () => {
    view.smoothing = stepsAt(slider.valueAsNumber);
    redraw();
  };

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
byId("branch").hidden = !runs.some((run) => run.branch);
byId("diagnosis").hidden = !runs.some((run) => run.diagnoses.length > 0);
addLegend();
showSummary(runs);
showSettings(runs);
addMainCharts();
showComparison("constants", runs, constants);
showDiagnoses(runs);
addScores();
addHeatMaps();
addCorpusCharts();
addControls();
redraw();
addEventListener("resize", redraw);
addEventListener("beforeprint", redraw);
