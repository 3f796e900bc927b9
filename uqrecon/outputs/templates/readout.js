// The numbers under the cursor.

const element = id => document.getElementById(id);
const IMAGES = ["direct", "recon", "truth"], BARS = ["halfwidth", "uncalibrated_error"], VARIANCES = ["au", "eu"];

// Text goes in as text nodes, so that no name can become markup.
function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function digits(value, count) {
  const rounded = Number(value.toPrecision(count)), size = Math.abs(rounded);
  return (size && (size < 1e-4 || size >= 1e7) ? rounded.toExponential() : String(rounded)).replace("-", "−");
}

function verdict(at) {
  if (!("halfwidth" in at)) return "No calibration applies to this case, so it has no error bar.";
  if (!("truth" in at)) return "There is no truth here to check the bar against.";
  return at.missed ? "The bar misses the truth here." : "The bar holds the truth here.";
}

function showReadout({preview, slice, maps, cursor: [column, row]}) {
  const index = row * preview.pixels.width + column, {plain, squared} = preview.units;
  const at = Object.fromEntries(Object.entries(maps).map(([kind, values]) => [kind, values[index]]));
  const exact = value => digits(value, 10);  // already a multiple of the step
  const bar = "halfwidth" in at ? ` ± ${digits(at.halfwidth, 3)}` : "";
  element("place").textContent = `Reconstruction at (${voxelOf(preview, slice.index, row, column).join(", ")})`;
  element("value").replaceChildren(`${exact(at.recon)}${bar} `, make("small", {}, plain));
  Object.assign(element("verdict"), {textContent: verdict(at), className: at.missed || !bar ? "flag" : ""});

  const rows = ["truth", "error", "direct"].filter(kind => kind in at).map(kind => [titles[kind], exact(at[kind])]);
  if ("uncalibrated_error" in at) rows.push([titles.uncalibrated_error, digits(at.uncalibrated_error, 3)]);
  if ("au" in at) rows.push(["Aleatoric (AU)", digits(at.au, 2)], ["Epistemic (EU)", digits(at.eu, 2)]);
  if ("label" in at) rows.push(["Mask label", at.label ? String(at.label) : "none"]);
  element("numbers").replaceChildren(...rows.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
  element("precision").textContent = [
    `Values are rounded to the nearest ${exact(slice.planes.recon.step)} ${plain}, and bars are within 2%.`,
    "au" in at ? `AU and EU are variances in ${squared}, within 10%. They aren't error bars.` : "",
  ].join(" ");
}
