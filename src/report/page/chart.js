// One chart in SVG: its axes, curves and marks, its values on hover, and zooming by a drag.

const tenths = (pixel) => Number(pixel.toFixed(1));
const at = (x, y) => `${tenths(x)},${tenths(y)}`;
const path = (name, pieces) => svg("path", { class: name, d: pieces.join("") });
const ring = (x, y) => `M${at(x - 3, y)}a3,3 0 1 0 6,0a3,3 0 1 0 -6,0`;
const diamond = (x, y) => `M${at(x - 5.5, y)}l5.5,5.5l5.5,-5.5l-5.5,-5.5z`;

const RING_PIXELS = 9;
const SPIKE_PIXELS = 10;
const NEAR_PIXELS = 6;

class Chart {
  static #made = 0;
  #clip = `plot-${Chart.#made++}`;
  #dragStart = null;

  /**
   * Each of `curves` is { run, points, kind }, where the kind is "training", "validation",
   * "final draw" or "test".
   * `view` is the state that all charts share, and `zoom` sets its range.
   */
  constructor({ title, unit = "", isLog = false, isWide = false, curves }, view, zoom) {
    Object.assign(this, { title, unit, isLog, curves, view });
    this.hasTraining = curves.some((curve) => curve.kind === "training");
    this.picture = svg("svg", { role: "img", "aria-label": title });
    this.logButton = html("button", { title: "A logarithmic y axis" }, "Log");
    const saveButton = html("button", { title: "Save this chart as a picture" }, "SVG");
    const unitLabel = html("span", { class: "unit" }, unit);
    const caption = html("figcaption", {}, nameOf(title), unitLabel, this.logButton, saveButton);
    this.element = html("figure", { class: isWide ? "card wide" : "card" }, caption, this.picture);

    saveButton.onclick = () => downloadChart(this);
    this.logButton.onclick = () => {
      this.isLog = !this.isLog;
      this.draw();
    };
    this.picture.onpointerdown = (event) => {
      if (event.button !== 0) return;
      this.picture.setPointerCapture(event.pointerId);
      this.#dragStart = this.#pixelOf(event);
      this.#hover(event);
    };
    this.picture.onpointermove = (event) => this.#hover(event);
    this.picture.onpointerup = (event) => {
      const range = this.#dragged(event);
      this.#dragStart = null;
      if (range) zoom(range.map((pixel) => this.x.value(pixel)));
    };
    // A finger leaves as soon as it is lifted, and its values stay until the next touch.
    this.picture.onpointerleave = (event) => event.pointerType === "touch" || this.leave();
    this.picture.onpointercancel = () => this.leave();
    this.picture.ondblclick = () => zoom(null);
  }

  draw() {
    const { width, height } = this.picture.getBoundingClientRect();
    this.#layOut(width, height);
    for (const { points } of this.shown) this.#findSpikes(points);
    const { x, y } = this;
    const clip = { x: x.from - 6, y: 0, width: x.to - x.from + 12, height: y.from + 6 };
    const runs = new Set(this.shown.map((curve) => curve.run));
    this.restarts = [...runs].flatMap((run) => this.#restartsOf(run));
    this.overlay = svg("g");
    this.picture.replaceChildren(
      svg("clipPath", { id: this.#clip }, svg("rect", clip)),
      ...this.#axes(),
      ...this.restarts.map((restart) => this.#restartMark(restart)),
      svg("g", { "clip-path": `url(#${this.#clip})` }, ...this.shown.map((curve) => this.#curve(curve))),
      this.#skipMarks(),
      this.overlay,
    );
    this.logButton.setAttribute("aria-pressed", this.isLog);
  }

  leave() {
    this.#dragStart = null;
    this.overlay?.replaceChildren();
    tooltip.hidden = true;
  }

  /** The y axis fits what is shown, and the left margin fits its labels. */
  #layOut(width, height) {
    const [low, high] = this.view.range;
    const fit = (left) => {
      this.x = new Scale({ low, high, from: left, to: width - 16, isLog: this.view.isLog });
      this.shown = this.curves
        .filter((curve) => curve.run.isShown)
        .map((curve) => ({ ...curve, points: visiblePoints(curve.points, this.x, this.view.byTokens) }));
      this.extent = this.#extent();
      const bounds = this.extent ?? { low: 1, high: 1 };
      this.y = new Scale({ ...bounds, from: height - 26, to: 12, isLog: this.isLog, margin: 0.05 });
      this.yTicks = this.extent ? this.y.ticks(30) : [];
      return 14 + 7 * Math.max(5, ...this.yTicks.map((tick) => tick.label.length));
    };
    const usual = 49;
    const needed = fit(usual);
    if (needed > usual) fit(needed);
  }

  #extent() {
    const inside = (points) => points.filter((point) => !point.isOutside);
    const crosses = (points) => points.length === 2 && inside(points).length === 0;
    const values = this.shown
      .flatMap(({ points }) => (crosses(points) ? points : inside(points)))
      .flatMap((point) => [point.low, point.mean, point.high])
      .filter((value) => Scale.admits(value, this.isLog));
    if (values.length === 0) return null;
    return { low: values.reduce((a, b) => Math.min(a, b)), high: values.reduce((a, b) => Math.max(a, b)) };
  }

  #axes() {
    const { x, y, yTicks } = this;
    const label = (text, left, top, anchor) =>
      svg("text", { x: tenths(left), y: tenths(top), "text-anchor": anchor }, text);
    const longest = Math.max(...x.ticks(70, 1).map((tick) => tick.label.length));
    const xTicks = x.ticks(Math.max(50, (x.to - x.from) / 14, 8 * longest + 12), 1);
    const across = (top) => `M${at(x.from, top)}H${tenths(x.to)}`;
    const anchorOf = (tick) => (tick.pixel + 3.5 * tick.label.length > x.to + 16 ? "end" : "middle");
    return [
      path("grid", yTicks.map((tick) => across(tick.pixel))),
      path("axis", [across(y.from), ...xTicks.map((tick) => `M${at(tick.pixel, y.from)}v4`)]),
      ...yTicks.map((tick) => label(tick.label, x.from - 8, tick.pixel + 4, "end")),
      ...xTicks.map((tick) => label(tick.label, tick.pixel, y.from + 17, anchorOf(tick))),
      this.extent ? "" : label("No values to show", (x.from + x.to) / 2, y.from / 2, "middle"),
    ];
  }

  #has(point) {
    return Scale.admits(point.mean, this.isLog);
  }

  /** On a logarithmic axis, what is not positive lies at the bottom. */
  #heightOf(value) {
    return Scale.admits(value, this.isLog) ? this.y.pixel(value) : this.y.from;
  }

  /** Flags the points whose range stands out from the curve's usual noise. */
  #findSpikes(points) {
    const reach = (point) => this.#heightOf(point.low) - this.#heightOf(point.high);
    const usual = points.map(reach).sort((a, b) => a - b)[points.length >> 1];
    for (const point of points) point.isSpike = reach(point) > 3 * usual + SPIKE_PIXELS;
  }

  #curve({ run, points, kind }) {
    const group = (...paths) => svg("g", inColor(run), ...paths);
    const through = (piece, key) => piece.map((point) => at(point.x, this.#heightOf(point[key]))).join(" ");
    const pieces = unbroken(points, (point) => this.#has(point));
    const inside = pieces.flat().filter((point) => !point.isOutside);
    const marks = (shape) => inside.map((point) => shape(point.x, this.y.pixel(point.mean)));
    if (kind === "test") return group(path("solid", marks(diamond)));
    if (kind === "final draw") return group(path("rings", marks(diamond)));

    const hasRoom = inside.length > 0 && inside.at(-1).x - inside[0].x >= RING_PIXELS * (inside.length - 1);
    const rings = path("rings", kind === "validation" && hasRoom ? marks(ring) : []);
    const isOverlaid = kind === "validation" && this.hasTraining;
    if (isOverlaid && hasRoom) return group(rings);
    const bands = pieces
      .filter((piece) => piece.some((point) => point.low < point.high))
      .map((piece) => `M${through(piece, "high")} ${through([...piece].reverse(), "low")}z`);
    const spikes = inside
      .filter((point) => point.isSpike)
      .map((point) => `M${through([point], "low")} ${through([point], "high")}`);
    // A line of no length has round ends, so a lone point shows as a dot.
    const lines = pieces.map((piece) => `M${through(piece, "mean")}h0`);
    return group(path("band", bands), path("spike", spikes), path(isOverlaid ? "line dotted" : "line", lines), rings);
  }

  #restartsOf(run) {
    const placeOf = (iteration) => (this.view.byTokens ? tokensAt(run, iteration) : iteration);
    return run.seams
      .map((restart) => ({ ...restart, run, x: this.x.pixel(placeOf(restart.after_iteration)) }))
      .filter((restart) => restart.x >= this.x.from && restart.x <= this.x.to);
  }

  #restartMark({ run, kind, x }) {
    const { from: bottom, to: top } = this.y;
    const arrow = kind === "rollback" ? [`M${at(x, top - 8)}v10l-9,-5z`] : [];
    return svg("g", inColor(run), path(kind, [`M${at(x, top - 6)}V${tenths(bottom)}`]), path("solid", arrow));
  }

  #skipMarks() {
    const skipped = this.shown.flatMap(({ points }) => points.filter((point) => point.skipped && !point.isOutside));
    return path("skipped", skipped.map((point) => `M${at(point.x, this.y.from)}v-7`));
  }

  #pixelOf(event) {
    const pixel = event.clientX - this.picture.getBoundingClientRect().left;
    return Math.min(Math.max(pixel, this.x.from), this.x.to);
  }

  /** The pixels between which the pointer has been dragged, if it has. */
  #dragged(event) {
    const [start, end] = [this.#dragStart, this.#pixelOf(event)];
    if (start === null || Math.abs(end - start) <= NEAR_PIXELS) return null;
    return [Math.min(start, end), Math.max(start, end)];
  }

  /** The curve's point at a pixel. A thin spike or a skipped step nearby draws the pointer to it. */
  #pointAt({ points, kind }, pixel) {
    const distance = (point) => Math.abs(point.x - pixel);
    const inside = points.filter((point) => !point.isOutside);
    if (inside.length === 0) return null;
    const nearest = inside.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const isBetween = points[0].x <= pixel && pixel <= points.at(-1).x;
    const isLine = kind === "training" || (kind === "validation" && !this.hasTraining);
    if (distance(nearest) > NEAR_PIXELS && !(isLine && isBetween)) return null;
    const notable = inside.filter((point) => point.isSpike || point.skipped);
    const near = notable.filter((point) => distance(point) <= NEAR_PIXELS / 2);
    return near.sort((a, b) => distance(a) - distance(b))[0] ?? nearest;
  }

  #hover(event) {
    const { from: bottom, to: top } = this.y;
    const range = this.#dragged(event);
    if (range) {
      tooltip.hidden = true;
      const box = { x: range[0], y: top, width: range[1] - range[0], height: bottom - top };
      return this.overlay.replaceChildren(svg("rect", { class: "selection", ...box }));
    }
    const pixel = this.#pixelOf(event);
    const hits = this.shown
      .map((curve) => ({ ...curve, point: this.#pointAt(curve, pixel) }))
      .filter(({ point }) => point);
    const dot = ({ run, point }) =>
      svg("circle", { class: "solid", cx: point.x, cy: this.y.pixel(point.mean), r: 4, ...inColor(run) });
    const cursor = path("cursor", [`M${at(pixel, top)}V${tenths(bottom)}`]);
    this.overlay.replaceChildren(cursor, ...hits.filter(({ point }) => this.#has(point)).map(dot));
    const restarts = this.restarts.filter((restart) => Math.abs(restart.x - pixel) <= NEAR_PIXELS);
    const values = hits.map((hit) => valueRow(hit, hit.point.isSpike || hits.length <= 2));
    showTooltip(event, [...restarts.map(restartRow), ...values]);
  }
}
