// One chart of curves: its y axis, its curves and marks, and its values on hover.

const ring = (x, y) => `M${at(x - 3, y)}a3,3 0 1 0 6,0a3,3 0 1 0 -6,0`;
const diamond = (x, y) => `M${at(x - 5.5, y)}l5.5,5.5l5.5,-5.5l-5.5,-5.5z`;

const RING_PIXELS = 9;
const SPIKE_PIXELS = 10;

class Chart extends Plot {
  static #made = 0;
  #clip = `plot-${Chart.#made++}`;

  /**
   * Each of `curves` is { run, points, inherited, kind }, where the kind is "training",
   * "validation", "final draw" or "test", and a branch inherits its parent's earlier points.
   */
  constructor({ isLog = false, isNoisy = false, curves, ...heading }, view, zoom) {
    super(heading, view, zoom);
    Object.assign(this, { isLog, isNoisy, curves });
    this.hasTraining = curves.some((curve) => curve.kind === "training");
    this.logButton = html("button", { title: "A logarithmic y axis" }, "Log");
    this.saveButton.before(this.logButton);
    this.logButton.onclick = () => {
      this.isLog = !this.isLog;
      this.draw();
    };
  }

  draw() {
    const { width, height } = this.picture.getBoundingClientRect();
    [this.top, this.bottom] = [12, height - 26];
    this.#layOut(width);
    for (const { points } of this.shown) this.#findSpikes(points);
    const { x, y } = this;
    const clip = { x: x.from - 6, y: 0, width: x.to - x.from + 12, height: y.from + 6 };
    this.overlay = svg("g");
    this.picture.replaceChildren(
      svg("clipPath", { id: this.#clip }, svg("rect", clip)),
      ...this.#axes(),
      ...this.eventMarks(),
      svg("g", { "clip-path": `url(#${this.#clip})` }, ...this.shown.map((curve) => this.#curve(curve))),
      this.#skipMarks(),
      this.overlay,
    );
    this.logButton.setAttribute("aria-pressed", this.isLog);
  }

  /** A branch begins at its parent's curve, or shows all that it inherits if the parent is hidden. */
  #withHistory({ run, points, inherited, kind }) {
    const isSmoothed = this.isNoisy && kind === "training" && this.view.smoothing > 1;
    const all = isSmoothed ? smoothed([...inherited, ...points], this.view.smoothing) : [...inherited, ...points];
    if (inherited.length === 0 || !run.parent.isShown) return { run, kind, isSmoothed, points: all };
    const [start, ...own] = all.slice(inherited.length - 1);
    return { run, kind, isSmoothed, points: [{ ...start, skipped: 0, isParents: true }, ...own] };
  }

  /** The y axis fits what is shown, and the left margin fits its labels. */
  #layOut(width) {
    const curves = this.curves.filter((curve) => curve.run.isShown).map((curve) => this.#withHistory(curve));
    const fit = (left) => {
      this.setXScale(left, width - 16);
      this.shown = curves.map((curve) => ({ ...curve, points: visiblePoints(curve.points, this.x, this.view.byTokens) }));
      this.extent = this.#extent();
      const bounds = this.extent ?? { low: 1, high: 1 };
      this.y = new Scale({ ...bounds, from: this.bottom, to: this.top, isLog: this.isLog, margin: 0.05 });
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
      .flatMap((point) => [point.low, point.mean, point.high, point.smooth])
      .filter((value) => Scale.admits(value, this.isLog));
    if (values.length === 0) return null;
    return { low: values.reduce((a, b) => Math.min(a, b)), high: values.reduce((a, b) => Math.max(a, b)) };
  }

  #axes() {
    const { x, y, yTicks } = this;
    return [
      path("grid", yTicks.map((tick) => `M${at(x.from, tick.pixel)}H${tenths(x.to)}`)),
      ...this.xAxis(),
      ...yTicks.map((tick) => label(tick.label, x.from - 8, tick.pixel + 4, "end")),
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

  #curve({ run, points, kind, isSmoothed }) {
    const group = (...paths) => svg("g", inColor(run), ...paths);
    const through = (piece, key) => piece.map((point) => at(point.x, this.#heightOf(point[key]))).join(" ");
    const pieces = unbroken(points, (point) => this.#has(point));
    const inside = pieces.flat().filter((point) => !point.isOutside && !point.isParents);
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
    const line = (name, key) => path(name, pieces.map((piece) => `M${through(piece, key)}h0`));
    const raw = [path("band", bands), path("spike", spikes), line(isOverlaid ? "line dotted" : "line", "mean")];
    if (!isSmoothed) return group(...raw, rings);
    for (const part of raw) part.classList.add("faint");
    return group(...raw, line("line smoothed", "smooth"));
  }

  #skipMarks() {
    const skipped = this.shown.flatMap(({ points }) => points.filter((point) => point.skipped && !point.isOutside));
    return path("skipped", skipped.map((point) => `M${at(point.x, this.y.from)}v-7`));
  }

  /** The curve's point at a pixel. A thin spike or a skipped step nearby draws the pointer to it. */
  #pointAt({ points, kind }, pixel) {
    const distance = (point) => Math.abs(point.x - pixel);
    const inside = points.filter((point) => !point.isOutside && !point.isParents);
    if (inside.length === 0) return null;
    const nearest = inside.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const isBetween = points[0].x <= pixel && pixel <= points.at(-1).x;
    const isLine = kind === "training" || (kind === "validation" && !this.hasTraining);
    if (distance(nearest) > NEAR_PIXELS && !(isLine && isBetween)) return null;
    const notable = inside.filter((point) => point.isSpike || point.skipped);
    const near = notable.filter((point) => distance(point) <= NEAR_PIXELS / 2);
    return near.sort((a, b) => distance(a) - distance(b))[0] ?? nearest;
  }

  hover(pixel) {
    const hits = this.shown
      .map((curve) => ({ ...curve, point: this.#pointAt(curve, pixel) }))
      .filter(({ point }) => point);
    const dot = ({ run, point }) =>
      svg("circle", { class: "solid", cx: point.x, cy: this.#heightOf(point.smooth ?? point.mean), r: 4, ...inColor(run) });
    const cursor = path("cursor", [`M${at(pixel, this.top)}V${tenths(this.bottom)}`]);
    this.overlay.replaceChildren(cursor, ...hits.filter(({ point }) => this.#has(point)).map(dot));
    return hits.map((hit) => valueRow(hit, hit.point.isSpike || hits.length <= 2));
  }
}
