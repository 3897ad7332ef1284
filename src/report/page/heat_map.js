// One run's norms by layer and iteration, as colors on a logarithmic scale that all runs share.

const NOT_FINITE = -1; // As report/digest.cpp writes it.
const SHADES = 32;
const SEQUENTIAL = ["#2c1e5c", "#38598c", "#21918c", "#6ccd5a", "#f5e626"];
const DIVERGING = ["var(--below)", "var(--usual)", "var(--above)"];

const LAYER_MEASURES = {
  Activations: { unit: "RMS of each layer's output", of: (norms) => norms.activation_rms },
  Gradients: { unit: "gradient norm, before clipping", of: (norms) => norms.grad_norm },
  Weights: { unit: "weight norm", of: (norms) => norms.weight_norm },
  Updates: { unit: "update norm", of: (norms) => norms.update_norm },
  "Update ratio": {
    unit: "update norm / weight norm",
    of: ({ update_norm: updates, weight_norm: weights }) =>
      updates.map((row, layer) => row.map((update, i) => ratio(update, weights[layer][i]))),
  },
};

function ratio(value, base) {
  if (value === null || value === NOT_FINITE) return value;
  return base > 0 ? value / base : null;
}

const sortedPositive = (values) => values.filter((value) => value > 0).sort((a, b) => a - b);

/** The layers that have the chosen measure, each with its `values` and the `levels` to color. */
function layerRows({ layers }, { measure, isRelative }) {
  return LAYER_MEASURES[measure]
    .of(layers.norms)
    .map((values, i) => {
      const sorted = sortedPositive(values);
      const median = isRelative ? sorted[sorted.length >> 1] : 1;
      return { name: layers.names[i], values, levels: values.map((value) => ratio(value, median ?? 1)) };
    })
    .filter(({ values }) => values.some((value) => value !== null));
}

/** The levels at the two ends of the colors. The lowest few would only flatten the rest. */
function levelRange(runs, view) {
  const levels = sortedPositive(runs.flatMap((run) => layerRows(run, view)).flatMap((row) => row.levels));
  const [low, high] = [levels[Math.floor(levels.length / 200)] ?? 1, levels.at(-1) ?? 1];
  if (!view.isRelative) return high > 1.01 * low ? [low, high] : [low / 2, high * 2];
  const reach = Math.min(Math.max(high, 1 / low, 1.1), 10);
  return [1 / reach, reach];
}

function shadeColor(shade, stops) {
  const place = ((shade + 0.5) / SHADES) * (stops.length - 1);
  const lower = Math.floor(place);
  return `color-mix(in srgb, ${stops[lower + 1]} ${Math.round(100 * (place - lower))}%, ${stops[lower]})`;
}

class HeatMap extends Plot {
  curves = [];

  constructor(run, view, zoom) {
    super({ title: run.name }, view, zoom);
    this.run = run;
    this.shown = [{ run }];
    this.element.classList.add("heat-map");
    this.caption.firstChild.replaceWith(runLabel(run));
  }

  draw() {
    const { run, view } = this;
    this.element.hidden = !run.isShown;
    if (!run.isShown) return;
    this.unit = LAYER_MEASURES[view.measure].unit + (view.isRelative ? ", over each layer's median" : "");
    this.caption.querySelector(".unit").textContent = this.unit;
    this.rows = layerRows(run, view);
    this.rowHeight = Math.min(Math.max(Math.round(360 / this.rows.length), 3), 22);
    this.top = 14;
    this.bottom = this.top + this.rowHeight * this.rows.length;
    this.picture.style.height = `${this.bottom + 62}px`;
    const { width } = this.picture.getBoundingClientRect();
    const longest = Math.max(5, ...this.rows.map((row) => row.name.length));
    this.setXScale(Math.min(16 + 6.3 * longest, width / 3), width - 16);
    this.columns = this.#columns();
    this.overlay = svg("g");
    const stops = view.isRelative ? DIVERGING : SEQUENTIAL;
    this.picture.replaceChildren(
      ...this.#cells(stops),
      ...this.#names(),
      ...this.xAxis(),
      ...this.eventMarks(),
      ...this.#colorBar(stops),
      this.overlay,
    );
  }

  /** A column reaches back to the one before it, and is cut off at the edges of the view. */
  #columns() {
    const { iteration: ends, first } = this.run.layers;
    const origin = Math.max(2 * ends[0] - (ends[1] ?? Infinity), this.run.branch?.after_iteration ?? 0);
    const pixel = (iteration) => Math.round(Math.min(Math.max(this.pixelAt(this.run, iteration), this.x.from), this.x.to));
    return ends
      .map((last, i) => ({ i, first: first[i], last, left: pixel(ends[i - 1] ?? origin), right: pixel(last) }))
      .filter(({ left, right }) => right > this.x.from + 1 && left < this.x.to - 1)
      .map((column) => ({ ...column, left: Math.min(column.left, column.right - 1) }));
  }

  #box({ left, right }, row) {
    return `M${left},${this.top + row * this.rowHeight}H${right}v${this.rowHeight}H${left}z`;
  }

  /** One path for each color. The higher ones come later, so that a spike wins a shared pixel. */
  #cells(stops) {
    const [low, high] = this.view.levels;
    const scale = new Scale({ low, high, from: 0, to: SHADES, isLog: true });
    const shades = Array.from({ length: SHADES + 1 }, () => []);
    this.rows.forEach(({ levels }, row) => {
      for (const column of this.columns) {
        const level = levels[column.i];
        if (level === null) continue;
        const shade = level === NOT_FINITE ? SHADES : Math.min(Math.max(Math.floor(scale.pixel(level)), 0), SHADES - 1);
        shades[shade].push(this.#box(column, row));
      }
    });
    this.hasNonFinite = shades[SHADES].length > 0;
    return shades.map((boxes, shade) => this.#filled(boxes, shade < SHADES ? shadeColor(shade, stops) : "var(--bad)"));
  }

  #filled(boxes, color) {
    return svg("path", { class: "cells", style: `fill: ${color}`, "shape-rendering": "crispEdges", d: boxes.join("") });
  }

  /** As many as have room, with the first and the last among them. */
  #names() {
    const { rows, rowHeight } = this;
    const every = Math.ceil(13 / rowHeight);
    const room = Math.floor((this.x.from - 10) / 6.3);
    const isNamed = (i) => i === rows.length - 1 || (i % every === 0 && i + every < rows.length);
    const fitted = (name) => (name.length > room ? `…${name.slice(1 - room)}` : name);
    return rows.flatMap(({ name }, i) =>
      isNamed(i) ? [label(fitted(name), this.x.from - 7, this.top + (i + 0.5) * rowHeight + 4, "end")] : []);
  }

  #colorBar(stops) {
    const [low, high] = this.view.levels;
    const top = this.bottom + 30;
    const from = Math.round(this.x.from);
    const step = Math.floor(Math.min(320, this.x.to - from - 84) / SHADES);
    const to = from + step * SHADES;
    const patch = (left, width, color) => this.#filled([`M${left},${top}h${width}v8h${-width}z`], color);
    const ticks = new Scale({ low, high, from, to, isLog: true }).ticks(48);
    return [
      ...Array.from({ length: SHADES }, (_, shade) => patch(from + shade * step, step, shadeColor(shade, stops))),
      ...ticks.map((tick) => label(tick.label + (this.view.isRelative ? "×" : ""), tick.pixel, top + 21, "middle")),
      ...(this.hasNonFinite ? [patch(to + 14, 8, "var(--bad)"), label("not finite", to + 27, top + 8, "start")] : []),
    ];
  }

  hover(pixel, height) {
    const index = Math.floor((height - this.top) / this.rowHeight);
    const column = this.columns.find(({ left, right }) => left <= pixel && pixel <= right);
    const value = column && this.rows[index]?.values[column.i];
    this.overlay.replaceChildren();
    if (value === undefined || value === null) return [];
    this.overlay.append(path("chosen", [this.#box(column, index)]));
    const { name, levels } = this.rows[index];
    const { first, last } = column;
    const details = [`${name} · ${first < last ? `highest of ${whole(first)}–${whole(last)}` : `iteration ${whole(last)}`}`];
    if (this.view.isRelative && value > 0) details.push(`${decimal(levels[column.i], 3)} times its median`);
    return [tooltipRow(this.run, value === NOT_FINITE ? "not finite" : decimal(value, 4), details)];
  }
}
