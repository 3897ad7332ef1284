// What charts and heat maps share: a card with a picture in SVG, the x axis, and zooming by a drag.

const tenths = (pixel) => Number(pixel.toFixed(1));
const at = (x, y) => `${tenths(x)},${tenths(y)}`;
const path = (name, pieces) => svg("path", { class: name, d: pieces.join("") });
const label = (text, left, top, anchor) =>
  svg("text", { x: tenths(left), y: tenths(top), "text-anchor": anchor }, text);

const NEAR_PIXELS = 6;

/** A subclass has draw(), which sets `x`, `top`, `bottom`, `shown` and `overlay`, and hover(). */
class Plot {
  #dragStart = null;

  /** `view` is the state that all plots share, and `zoom` sets its range. */
  constructor({ title, unit = "", isWide = false }, view, zoom) {
    Object.assign(this, { title, unit, view });
    this.picture = svg("svg", { role: "img", "aria-label": title });
    this.saveButton = html("button", { title: "Save this chart as a picture" }, "SVG");
    this.caption = html("figcaption", {}, nameOf(title), html("span", { class: "unit" }, unit), this.saveButton);
    this.element = html("figure", { class: isWide ? "card wide" : "card" }, this.caption, this.picture);

    this.saveButton.onclick = () => downloadChart(this);
    this.picture.onpointerdown = (event) => {
      if (event.button !== 0) return;
      this.picture.setPointerCapture(event.pointerId);
      this.#dragStart = this.#pixelOf(event);
      this.#move(event);
    };
    this.picture.onpointermove = (event) => this.#move(event);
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

  leave() {
    this.#dragStart = null;
    this.overlay?.replaceChildren();
    tooltip.hidden = true;
  }

  setXScale(from, to) {
    const [low, high] = this.view.range;
    this.x = new Scale({ low, high, from, to, isLog: this.view.isLog });
  }

  pixelAt(run, iteration) {
    return this.x.pixel(this.view.byTokens ? tokensAt(run, iteration) : iteration);
  }

  xAxis() {
    const { x, bottom } = this;
    const longest = Math.max(...x.ticks(70, 1).map((tick) => tick.label.length));
    const ticks = x.ticks(Math.max(50, (x.to - x.from) / 14, 8 * longest + 12), 1);
    const anchorOf = (tick) => (tick.pixel + 3.5 * tick.label.length > x.to + 16 ? "end" : "middle");
    return [
      path("axis", [`M${at(x.from, bottom)}H${tenths(x.to)}`, ...ticks.map((tick) => `M${at(tick.pixel, bottom)}v4`)]),
      ...ticks.map((tick) => label(tick.label, tick.pixel, bottom + 17, anchorOf(tick))),
    ];
  }

  /** The restarts, rollbacks, branch points and diagnoses of the shown runs that are in view. */
  eventMarks() {
    const runs = [...new Set(this.shown.map((curve) => curve.run))];
    this.events = runs
      .flatMap((run) => run.events.map((event) => ({ ...event, run, x: this.pixelAt(run, event.iteration) })))
      .filter((event) => event.x >= this.x.from && event.x <= this.x.to);
    return this.events.map(({ run, kind, x }) => {
      const { top, bottom } = this;
      if (kind === "diagnosis") return svg("g", inColor(run), path("solid", [`M${at(x - 5, top - 10)}h10l-5,9z`]));
      const heads = { rollback: [`M${at(x, top - 8)}v10l-9,-5z`], branch: [`M${at(x, top - 8)}v10l9,-5z`] };
      return svg("g", inColor(run), path(kind, [`M${at(x, top - 6)}V${tenths(bottom)}`]), path("solid", heads[kind] ?? []));
    });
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

  #move(event) {
    const range = this.#dragged(event);
    if (range) {
      tooltip.hidden = true;
      const box = { x: range[0], y: this.top, width: range[1] - range[0], height: this.bottom - this.top };
      return this.overlay.replaceChildren(svg("rect", { class: "selection", ...box }));
    }
    const pixel = this.#pixelOf(event);
    const rows = this.hover(pixel, event.clientY - this.picture.getBoundingClientRect().top);
    const near = this.events.filter(({ x }) => Math.abs(x - pixel) <= NEAR_PIXELS);
    showTooltip(event, [...near.map(({ run, title, details }) => tooltipRow(run, title, details)), ...rows]);
  }
}
