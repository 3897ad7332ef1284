// Making elements. Text from a metrics file enters the page only through these functions, as text
// nodes and attribute values.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const inColor = (run) => ({ style: `--run: ${run.color}` });
const nameOf = (name) => html("span", { class: "name", title: name }, name);
const runLabel = (run, ...more) => html("div", { class: "run", ...inColor(run) }, nameOf(run.name), ...more);
