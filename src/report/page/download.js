// A chart as an SVG file that stands alone: its styles are written out, and it has a heading.

const PAINT = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-linecap", "stroke-linejoin", "opacity"];

/** A browser gives mixed colors in a notation that few other programs read. */
const asRgb = (_, shares) => `rgb(${shares.split(" ").map((share) => Math.round(255 * share))})`;

/** A copy that looks the same without the page's style sheet. */
function paintedCopy(picture) {
  const copy = picture.cloneNode(true);
  const originals = picture.querySelectorAll("path, text");
  copy.querySelectorAll("path, text").forEach((element, i) => {
    const style = getComputedStyle(originals[i]);
    element.removeAttribute("style");
    for (const name of element.tagName === "text" ? ["fill"] : PAINT) {
      element.setAttribute(name, style.getPropertyValue(name).replace(/color\(srgb (.*)\)/, asRgb));
    }
  });
  return copy;
}

function downloadChart({ element, picture, title, unit, view, shown }) {
  const card = getComputedStyle(element);
  const words = (text, attributes) => svg("tspan", attributes, text.replace(/\p{Cc}/gu, " ")); // XML forbids them.
  const runs = [...new Set(shown.map((curve) => curve.run))].filter((run) => run.name !== title);
  const heading = svg("text", { x: 14, y: -10, fill: card.color, "font-size": 13 },
    words(`${title}${unit && ` (${unit})`} by ${view.byTokens ? "tokens" : "iteration"}`, { "font-weight": 600 }),
    ...runs.map((run) => words(run.name, { dx: 16, fill: getComputedStyle(run.button).getPropertyValue("--run") })));
  const box = { x: 0, y: -32, width: picture.clientWidth, height: picture.clientHeight + 36 };
  const frame = { viewBox: Object.values(box).join(" "), width: box.width, height: box.height };
  const file = svg("svg", { ...frame, "font-family": "sans-serif", "font-size": 11 },
    svg("rect", { ...box, rx: 8, fill: card.backgroundColor }), heading, ...paintedCopy(picture).children);
  const text = new XMLSerializer().serializeToString(file);
  const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(text)}`;
  html("a", { href, download: `${title.toLowerCase()}.svg` }).click();
}
