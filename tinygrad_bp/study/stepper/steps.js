// Going from step to step, and keeping the active box in view.

const byId = (id) => document.getElementById(id);
const passes = JSON.parse(byId("passes").textContent);
const packed = JSON.parse(byId("arrays").textContent);
const unpacked = new Map();
const stored = (number) => {
  if (!unpacked.has(number)) unpacked.set(number, new Stored(packed[number]));
  return unpacked.get(number);
};

const steps = [...passes.forward, ...passes.backward];
const firstBackward = passes.forward.length;
const phaseOf = (number) => (number < firstBackward ? "forward" : "backward");
const pane = byId("graph");
const svg = pane.querySelector("svg");
const boxes = [...svg.querySelectorAll(".node")];
const gradientIn = (box) => box.querySelector('text[fill="#b3261e"]');
let current = 0;
let isFitted = false;
let addressTimer;

function show(wanted) {
  current = Math.max(0, Math.min(steps.length - 1, wanted));
  const step = steps[current];
  document.body.dataset.phase = phaseOf(current);
  byId("line").textContent = step.lines.join("\n");
  byId("position").textContent = `${phaseOf(current)} pass, step ${current + 1} of ${steps.length}`;
  byId("slider").value = current;
  byId("previous").disabled = current === 0;
  byId("next").disabled = current === steps.length - 1;
  markGraph();
  showNumbers(step);
  bringIntoView(step); // last, when nothing moves any more

  // Browsers ignore an address that changes too often, as it would while a key is held down.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#step=${current + 1}`), 150);
}

// The graph as it stands after the steps so far.
function markGraph() {
  for (const part of svg.querySelectorAll(".node, .edge")) {
    part.classList.remove("lit", "known", "reached");
  }
  for (const { box, known = [], arrows = [], gradient } of steps.slice(0, current + 1)) {
    for (const id of known) byId(id).classList.add("known");
    if (gradient === undefined) continue;
    gradientIn(byId(box)).textContent = gradient;
    for (const id of [box, ...arrows]) byId(id).classList.add("reached");
  }
  const { box, known = [box], arrows = [] } = steps[current];
  for (const id of [...known, ...arrows]) byId(id).classList.add("lit");
}

function showNumbers(step) {
  const grid = (shown, onPick) => new Grid(shown, stored(shown.array), onPick);
  const given = Object.entries(step.grids ?? {}).filter(([, shown]) => shown);
  const operands = given.map(([number, shown]) => [number, grid(shown)]);
  const result = step.result && grid(step.result, pick);
  const all = [...operands.map(([, x]) => x), result, step.total && grid(step.total)];
  byId("grids").replaceChildren(...all.filter(Boolean).map(({ figure }) => figure));
  byId("element").textContent = "";
  if (result && step.recipe && result.array.numbers.length) pick(0);

  function pick(place) {
    const written = writtenOut(step, place, stored);
    result.mark(new Set([place]));
    for (const [number, x] of operands) x.mark(written?.reads.get(number) ?? new Set());
    const name = nameOf(step.result.symbol, place, result.array.shape);
    const value = numeral(result.array.at(place), 6);
    const formulas = written ? [written.symbols, written.numbers] : [];
    const sides = [...formulas.filter((side) => side !== `(${value})`), value];
    const terms = (side) => side.split(/(?<= \+ )/).map((term) => made("span", {}, term));
    const lines = [...new Set(sides)].map((side) => made("div", {}, ...terms(`= ${side}`)));
    byId("element").replaceChildren(made("b", {}, name), made("div", {}, ...lines));
  }
}

function bringIntoView({ box, from = [] }) {
  const MARGIN = 12;
  const [width, height] = [pane.clientWidth - 2 * MARGIN, pane.clientHeight - 2 * MARGIN];
  const whole = svg.viewBox.baseVal;
  const mustFit = isFitted ? [whole] : boxes.map((x) => x.getBBox());
  const scale = Math.min(1.1, ...mustFit.map((x) => Math.min(width / x.width, height / x.height)));
  svg.style.width = `${whole.width * scale}px`;
  svg.style.height = `${whole.height * scale}px`;

  // First the boxes that the step starts from, and then the active one, which so has the last word.
  for (const id of [...from, box]) {
    const view = pane.getBoundingClientRect();
    const { left, right, top, bottom } = byId(id).getBoundingClientRect();
    const beyond = (start, end, room) => Math.min(start - MARGIN, Math.max(0, end - room - MARGIN));
    pane.scrollLeft += beyond(left - view.left, right - view.left, width);
    pane.scrollTop += beyond(top - view.top, bottom - view.top, height);
  }
}

// A box's steps in this pass come first. Each further click goes on to its next step.
function goTo({ id }) {
  const numbers = [...steps.keys()].slice(1);
  let its = numbers.filter((i) => steps[i].box === id);
  if (!its.length) its = numbers.filter((i) => steps[i].from?.includes(id)); // a constant's uses
  const inThisPass = its.find((i) => phaseOf(i) === phaseOf(current));
  const following = its[(its.indexOf(current) + 1) % its.length];
  show((its.includes(current) ? following : (inThisPass ?? its[0])) ?? 0);
}

function toggleFit() {
  isFitted = !isFitted;
  byId("fit").setAttribute("aria-pressed", isFitted);
  bringIntoView(steps[current]);
}

const showAddress = () => show(Number(/step=(\d+)/.exec(location.hash)?.[1] ?? 1) - 1);
const toggleLegend = () => (byId("legend").hidden = !byId("legend").hidden);
const keys = {
  ArrowLeft: () => show(current - 1),
  ArrowRight: () => show(current + 1),
  Home: () => show(0),
  End: () => show(steps.length),
  b: () => show(firstBackward),
  f: toggleFit,
  "?": toggleLegend,
};
document.addEventListener("keydown", (event) => {
  if (event.key in keys && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    keys[event.key]();
  }
});
byId("previous").onclick = keys.ArrowLeft;
byId("next").onclick = keys.ArrowRight;
byId("backward").onclick = keys.b;
byId("backward").disabled = !passes.backward.length;
byId("fit").onclick = toggleFit;
byId("help").onclick = toggleLegend;
byId("slider").max = steps.length - 1;
byId("slider").oninput = ({ target }) => show(Number(target.value));
for (const box of boxes) box.onclick = () => goTo(box);
window.onhashchange = showAddress;
window.onresize = () => bringIntoView(steps[current]);
showAddress();
