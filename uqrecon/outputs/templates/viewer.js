// What the viewer shows, and the changes that can be made to it.

const FLICKER_MILLISECONDS = 500;  // two changes a second stay under the limit for flashing content
const TABS = {
  direct: "Input", recon: "Reconstruction", truth: "Truth",
  halfwidth: "Error bar", uncalibrated_error: "Predicted error", error: "Error", au: "AU", eu: "EU",
};
const state = {image: "recon", map: "halfwidth", outline: true, misses: false, flicker: null, requests: 0};
const panels = Object.entries({image: IMAGES, map: [...BARS, "error", ...VARIANCES]}).map(([name, kinds]) => {
  const figure = element(name), [canvas, bar] = figure.querySelectorAll("canvas");
  const [caption, unit] = figure.querySelectorAll("span");
  const tabs = kinds.map(kind => make("button", {title: titles[kind], value: kind, onclick: () => pick(name, kind)}, TABS[kind]));
  figure.querySelector(".tabs").append(...tabs);
  return {name, kinds, canvas, bar, caption, unit, tabs, painted: make("canvas", {})};
});
const RAMP = Array.from({length: 256}, (_, level) => level);
const available = panel => panel.kinds.filter(kind => kind in state.maps);
const after = (items, item) => items[(items.indexOf(item) + 1) % items.length];

// The error is drawn on its bar's scale, so that the two can be compared.
const scaleOf = kind => kind === "error" ? BARS.find(bar => bar in state.maps) : kind;

function redraw() {
  const outline = state.outline && state.edges;
  for (const panel of panels) draw(panel.canvas, panel.painted, state.view, outline, state.cursor);
  element("viewer").classList.toggle("zoomed", state.view.zoom > 1);
}

function repaint() {
  const {preview, maps} = state;
  for (const panel of panels) {
    const kind = state[panel.name], grey = IMAGES.includes(kind), variance = VARIANCES.includes(kind);
    const palette = palettes[grey ? "gray" : variance ? "viridis" : "inferno"];
    const range = grey ? state.window : [0, state.tops[scaleOf(kind)]];
    paint(panel.painted, maps[kind], preview.pixels.width, range, palette, state.misses && !grey ? maps.missed : null);
    paint(panel.bar, RAMP, 256, [0, 255], palette);
    panel.caption.textContent = titles[kind];
    panel.unit.textContent = variance ? preview.units.squared : preview.units.plain;
    for (const tab of panel.tabs) {
      tab.hidden = !(tab.value in maps);
      tab.setAttribute("aria-pressed", tab.value === kind);
    }
  }
  const usable = {flicker: available(panels[0]).length > 1, outline: maps.label, misses: maps.missed};
  for (const [name, wanted] of Object.entries(usable)) {
    element(name).hidden = !wanted;
    element(name).setAttribute("aria-pressed", Boolean(state[name]));
  }
  redraw();
}

// Apart from `repaint`, so that flicker doesn't overwrite a number while it is being typed.
function showScales() {
  const numbers = {low: state.window[0], high: state.window[1], top: state.tops[scaleOf(state.map)]};
  for (const [id, value] of Object.entries(numbers)) element(id).value = Number(value.toPrecision(id === "top" ? 3 : 4));
  repaint();
}

function pick(name, kind) {
  if (!(kind in state.maps)) return;
  if (name === "image") state.flicker = clearInterval(state.flicker);
  state[name] = kind;
  showScales();
}

function toggle(name) {
  state[name] = !state[name];
  repaint();
}

function toggleFlicker() {
  const step = () => {
    state.image = after(available(panels[0]), state.image);
    repaint();
  };
  state.flicker = state.flicker ? clearInterval(state.flicker) : setInterval(step, FLICKER_MILLISECONDS);
  if (!state.flicker) state.image = "recon";
  repaint();
}

// A window without a name is the user's own.
function setWindow(low, high, name = "") {
  if (high > low) {
    state.window = [low, high];
    element("window").value = name;
  }
  showScales();
}

function chooseWindow(wanted) {
  const [name, low, high] = state.preview.windows.find(([name]) => name === wanted);
  setWindow(low, high, name);
}

function setCursor([x, y]) {
  state.cursor = [clamp(Math.floor(x), 0, state.view.width - 1), clamp(Math.floor(y), 0, state.view.height - 1)];
  showReadout(state);
  redraw();
}

// The middle pixel of the mask if the slice has one, or else of the slice.
function firstCursor(labels, {width, height}) {
  const marked = labels ? [...labels.keys()].filter(index => labels[index]) : [];
  if (!marked.length) return [width >> 1, height >> 1];
  const row = Math.floor(marked[marked.length >> 1] / width), inRow = marked.filter(index => Math.floor(index / width) === row);
  return [inRow[inRow.length >> 1] % width, row];
}

function openCase(preview, maps) {
  const {pixels, slices, file} = preview, total = file.shape[file.axes[0]];
  Object.assign(state, {preview, view: new View(pixels), tops: {...preview.tops}, cursor: firstCursor(maps.label, pixels)});
  state.window = preview.windows.find(([name]) => name === preview.window).slice(1);
  const own = make("option", {value: "", hidden: true}, "your own");
  element("window").replaceChildren(...preview.windows.map(([name]) => new Option(name, name)), own);
  element("window").value = preview.window;
  Object.assign(element("slice"), {max: slices.length - 1, hidden: slices.length === 1});
  element("warnings").replaceChildren(...preview.warnings.map(text => make("li", {}, text)));
  element("about").textContent = [
    preview.about,
    preview.note,
    slices.length < total ? `The page holds ${slices.length} of its ${total} slices, and the NIfTI files hold them all.` : "",
    pixels.stride > 1 ? `One row and column in ${pixels.stride} is shown.` : "",
  ].join(" ");
}

async function show(preview, place) {
  const slice = preview.slices[place], request = ++state.requests;
  const maps = await unpackAll(slice.planes);
  if (request !== state.requests) return;  // a later one has overtaken it
  if (preview !== state.preview) openCase(preview, maps);
  Object.assign(state, {slice, maps, edges: maps.label && outlineOf(maps.label, preview.pixels)});
  if (!(state.image in maps)) state.image = "recon";
  if (!(state.map in maps)) state.map = available(panels[1])[0];
  element("slice").value = place;
  Object.assign(element("where"), {textContent: `Slice ${slice.index}`, className: slice.flag ? "flag" : ""});
  element("flag").textContent = slice.flag ? `This slice is unlike the calibration data, so trust its bars less. ${slice.flag}` : "";
  showScales();
  showReadout(state);
}

function showCase(number) {
  const index = element("case").selectedIndex = clamp(number, 0, previews.length - 1);
  const ranks = previews[index].slices.map(slice => slice.rank);
  return show(previews[index], ranks.indexOf(Math.min(...ranks)));
}

function showSlice(place) {
  const preview = previews[element("case").selectedIndex];
  return show(preview, element("slice").value = clamp(place, 0, preview.slices.length - 1));
}
