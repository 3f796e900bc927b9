// Draws a slice. Places on a canvas run from 0 to 1, and places in a slice are in pixels.

const MOST_ZOOM = 40;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// The zoom and pan that both panels share.
class View {
  constructor({width, height, aspect}) {
    Object.assign(this, {width, height, aspect, zoom: 1, x: width / 2, y: height / 2});
  }

  get pixelWidth() { return this.zoom / Math.max(this.width, this.height * this.aspect); }
  get pixelHeight() { return this.pixelWidth * this.aspect; }

  inSlice([u, v]) { return [this.x + (u - 0.5) / this.pixelWidth, this.y + (v - 0.5) / this.pixelHeight]; }
  onCanvas([x, y]) { return [0.5 + (x - this.x) * this.pixelWidth, 0.5 + (y - this.y) * this.pixelHeight]; }

  // Brings a point of the slice to a place on the canvas, as far as the slice's edges allow.
  put([x, y], [u, v]) {
    const within = (centre, side, reach) => 2 * reach >= side ? side / 2 : clamp(centre, reach, side - reach);
    this.x = within(x - (u - 0.5) / this.pixelWidth, this.width, 0.5 / this.pixelWidth);
    this.y = within(y - (v - 0.5) / this.pixelHeight, this.height, 0.5 / this.pixelHeight);
  }

  zoomBy(factor, point, place) {
    this.zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    this.put(point, place);
  }
}

// One canvas pixel a value. Those that are `marked` are cyan, which no palette holds.
function paint(canvas, values, width, [low, high], palette, marked) {
  const image = new ImageData(width, values.length / width), data = image.data, gain = 255 / (high - low);
  for (let i = 0; i < values.length; i++) {
    const colour = 3 * Math.round(clamp((values[i] - low) * gain, 0, 255)), mark = marked?.[i];
    data[4 * i] = mark ? 0 : palette[colour];
    data[4 * i + 1] = mark ? 230 : palette[colour + 1];
    data[4 * i + 2] = mark ? 255 : palette[colour + 2];
    data[4 * i + 3] = 255;
  }
  Object.assign(canvas, {width: image.width, height: image.height}).getContext("2d").putImageData(image, 0, 0);
}

// The pixel edges between different labels.
function outlineOf(labels, {width, height}) {
  const path = new Path2D(), at = (x, y) => x < 0 || y < 0 || x === width || y === height ? 0 : labels[y * width + x];
  for (let y = 0; y <= height; y++) {
    for (let x = 0; x <= width; x++) {
      if (at(x, y) !== at(x - 1, y)) { path.moveTo(x, y); path.lineTo(x, y + 1); }
      if (at(x, y) !== at(x, y - 1)) { path.moveTo(x, y); path.lineTo(x + 1, y); }
    }
  }
  return path;
}

function draw(canvas, painted, view, outline, [column, row]) {
  const side = canvas.width = canvas.height = Math.round(canvas.clientWidth * devicePixelRatio);
  const context = canvas.getContext("2d"), [left, top] = view.onCanvas([0, 0]).map(place => place * side);
  const across = view.pixelWidth * side, down = view.pixelHeight * side;
  context.imageSmoothingEnabled = across < 2;  // once pixels are large enough to point at, they are shown as they are
  context.drawImage(painted, left, top, view.width * across, view.height * down);
  const stroke = (path, colour, thickness) => {
    Object.assign(context, {strokeStyle: colour, lineWidth: thickness * devicePixelRatio}).stroke(path);
  };
  if (outline) {
    const placed = new Path2D();
    placed.addPath(outline, new DOMMatrix([across, 0, 0, down, left, top]));
    stroke(placed, "#3dff6e", 1.5);
  }
  const cursor = new Path2D(), gap = 3 * devicePixelRatio;
  cursor.rect(left + column * across - gap, top + row * down - gap, across + 2 * gap, down + 2 * gap);
  stroke(cursor, "#000", 3.5);
  stroke(cursor, "#ffe14d", 1.5);
}
