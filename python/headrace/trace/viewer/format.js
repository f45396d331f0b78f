// Numbers as people read them, and elements whose content is always text.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const unitOf = (bytes) => clamp(Math.floor(Math.log2(bytes) / 10), 0, UNITS.length - 1);

function size(bytes) {
  const unit = unitOf(bytes);
  return `${(bytes / 1024 ** unit).toFixed(unit > 2 ? 2 : unit ? 1 : 0)} ${UNITS[unit]}`;
}

// With as many digits as tell it from a neighbour `step` away.
function sizeOnAxis(bytes, step) {
  const unit = unitOf(bytes);
  const digits = clamp(Math.ceil(Math.log10(1024 ** unit / step)) + 1, 0, 9);
  return bytes ? `${Number((bytes / 1024 ** unit).toFixed(digits))} ${UNITS[unit]}` : "0";
}

function duration(nanoseconds) {
  const unit = clamp(Math.floor(Math.log10(Math.abs(nanoseconds)) / 3), 0, 3);
  return `${Number((nanoseconds / 1000 ** unit).toPrecision(3))} ${["ns", "µs", "ms", "s"][unit]}`;
}

// make("b.code", "text", child, ...) leaves out children that are null or false.
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

const swatch = (color) => styled(make("span.swatch"), { "--color": color });
const pair = (color, name, value) => make("span.pair", swatch(color), name, make("b", value));

function showTip(event, ...children) {
  const tip = byId("tip");
  tip.replaceChildren(...children.filter(Boolean));
  tip.hidden = !children.length;
  const beside = (at, length, room) => Math.max(0, at + 16 + length > room ? at - 16 - length : at + 16);
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
}
