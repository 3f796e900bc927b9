// Mouse, touch and keys.

const cursorCentre = () => state.cursor.map(place => place + 0.5);

function zoomAtCursor(factor) {
  state.view.zoomBy(factor, cursorCentre(), [0.5, 0.5]);
  redraw();
}

function moveCursor(across, down) {
  setCursor([state.cursor[0] + across, state.cursor[1] + down]);
  state.view.put(cursorCentre(), state.view.onCanvas(cursorCentre()).map(place => clamp(place, 0.05, 0.95)));
  redraw();
}

// Rightwards widens the window, and downwards darkens the image.
function dragWindow([across, down]) {
  const [low, high] = state.window, middle = (low + high) / 2 + down * (high - low);
  const half = (high - low) / 2 * Math.exp(3 * across);
  setWindow(middle - half, middle + half);
}

function listenToPointers(canvas) {
  const held = new Map();
  const placeOf = event => {
    const box = canvas.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  };
  const grip = () => {
    const [a, b = a] = held.values();
    return {middle: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], apart: Math.hypot(a[0] - b[0], a[1] - b[1])};
  };
  canvas.onpointerdown = event => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    held.set(event.pointerId, placeOf(event));
    if (event.isPrimary) setCursor(state.view.inSlice(placeOf(event)));
  };
  canvas.onpointermove = event => {
    if (!held.has(event.pointerId)) return setCursor(state.view.inSlice(placeOf(event)));
    const before = grip();
    held.set(event.pointerId, placeOf(event));
    const now = grip();
    if (event.shiftKey) return dragWindow(now.middle.map((place, axis) => place - before.middle[axis]));
    state.view.zoomBy(before.apart ? now.apart / before.apart : 1, state.view.inSlice(before.middle), now.middle);
    if (held.size === 1) setCursor(state.view.inSlice(now.middle));
    else redraw();
  };
  canvas.onpointerup = canvas.onpointercancel = event => held.delete(event.pointerId);
  canvas.addEventListener("wheel", event => {
    if (event.deltaY >= 0 && state.view.zoom === 1) return;  // nothing left to zoom out of, so the page scrolls
    event.preventDefault();
    const place = placeOf(event), distance = clamp(event.deltaY * (event.deltaMode ? 30 : 1), -120, 120);
    state.view.zoomBy(Math.exp(-distance / 400), state.view.inSlice(place), place);
    setCursor(state.view.inSlice(place));
  }, {passive: false});
}

const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
const KEYS = {
  1: () => pick("image", "direct"),
  2: () => pick("image", "recon"),
  3: () => pick("image", "truth"),
  f: toggleFlicker,
  e: () => pick("map", after(available(panels[1]), state.map)),
  m: () => toggle("outline"),
  x: () => toggle("misses"),
  w: () => chooseWindow(after(state.preview.windows.map(([name]) => name), element("window").value)),
  "+": () => zoomAtCursor(1.5),
  "=": () => zoomAtCursor(1.5),
  "-": () => zoomAtCursor(1 / 1.5),
  0: () => zoomAtCursor(0),
  ",": () => showSlice(element("slice").valueAsNumber - 1),
  ".": () => showSlice(element("slice").valueAsNumber + 1),
  p: () => showCase(element("case").selectedIndex - 1),
  n: () => showCase(element("case").selectedIndex + 1),
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input[type=number]")) return;
  const arrow = event.target.matches("canvas") && ARROWS[event.key], action = KEYS[event.key.toLowerCase()];
  if (arrow) moveCursor(...arrow.map(step => event.shiftKey ? 10 * step : step));
  else if (action) action();
  else return;
  event.preventDefault();
}

function setTop() {
  if (element("top").valueAsNumber > 0) state.tops[scaleOf(state.map)] = element("top").valueAsNumber;
  showScales();
}

// A case's name in a table opens it in the viewer.
function linkCases() {
  for (const cell of document.querySelectorAll("td.case")) {
    const index = previews.findIndex(preview => preview.name === cell.textContent);
    if (index >= 0) cell.replaceChildren(make("a", {href: "#viewer", onclick: () => showCase(index)}, cell.textContent));
  }
}

function listen() {
  const buttons = {in: "+", out: "-", fit: "0", flicker: "f", outline: "m", misses: "x"};
  for (const [id, key] of Object.entries(buttons)) element(id).onclick = KEYS[key];
  for (const panel of panels) listenToPointers(panel.canvas);
  element("case").onchange = event => showCase(event.target.selectedIndex);
  element("slice").oninput = event => showSlice(event.target.valueAsNumber);
  element("window").onchange = event => chooseWindow(event.target.value);
  element("low").onchange = element("high").onchange = () => setWindow(element("low").valueAsNumber, element("high").valueAsNumber);
  element("top").onchange = setTop;
  addEventListener("keydown", onKey);
  addEventListener("resize", redraw);
}

element("case").append(...previews.map(preview => new Option(preview.name)));
showCase(0).then(listen);
addEventListener("DOMContentLoaded", linkCases);
