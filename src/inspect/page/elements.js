// Making elements, and writing numbers. A string only ever becomes a text node or an attribute's
// value, so no name from the model is read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function')
      node.addEventListener(name, value);
    else
      node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

/**
 * A function among the attributes listens for the event of its name. Absent children are left out.
 */
const html = (tag, attributes = {}, ...children) =>
    fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

function show(id, ...children) {
  const node = document.getElementById(id);
  node.replaceChildren();
  fill(node, {}, children);
}

const quiet = (...children) => html('span', {class: 'quiet'}, children);
const code = (text) => html('code', {}, text);
const link = (text, click) => html('button', {class: 'link', click}, text);
const kindLabel = (kind) => html('span', {class: 'kind', 'data-kind': kind}, kind);
const legend = (kernels) =>
    html('p', {class: 'legend'}, [...new Set(kernels.map((kernel) => kernel.kind))].map(kindLabel));

const sum = (items, key) => items.reduce((total, item) => total + (item[key] ?? 0), 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);

function scaled(value, units) {
  let step = 0;
  for (; value >= 999.5 && step + 1 < units.length; ++step) value /= 1000;
  return `${Number(value.toPrecision(3))} ${units[step]}`;
}

const timeText = (seconds) => scaled(seconds * 1e9, ['ns', '\u00b5s', 'ms', 's']);
const bytesText = (bytes) => scaled(bytes, ['B', 'kB', 'MB', 'GB', 'TB']);
const rateText = (rate) => scaled(rate, ['FLOP/s', 'kFLOP/s', 'MFLOP/s', 'GFLOP/s', 'TFLOP/s']);
const shareText = (share) => `${(100 * share).toFixed(1)}%`;
const countText = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
const perSecond = (amount, seconds) => amount / Math.max(seconds, 1e-9);
