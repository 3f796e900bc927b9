// Unpacks the maps that planes.py packed.

async function unpack(plane) {
  const packed = Uint8Array.from(atob(plane.codes), letter => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / 4, values = new Float64Array(count);
  for (let i = 0, code = 0; i < count; i++) {
    const folded = bytes[i] | bytes[count + i] << 8 | bytes[2 * count + i] << 16 | bytes[3 * count + i] << 24;
    code += (folded >>> 1) ^ -(folded & 1);
    const value = plane.ratio ? plane.ratio ** code : plane.step * code;
    values[i] = plane.ratio && value < 2e-37 ? 0 : value;
  }
  return values;
}

async function unpackAll(planes) {
  const pairs = Object.entries(planes).map(async ([kind, plane]) => [kind, await unpack(plane)]);
  const maps = Object.fromEntries(await Promise.all(pairs));
  if (maps.truth) maps.error = maps.recon.map((value, i) => Math.abs(value - maps.truth[i]));
  return maps;
}

// The index in the NIfTI files of a pixel of the viewer.
function voxelOf(preview, slice, row, column) {
  const {shape, axes, flipped} = preview.file, voxel = [];
  voxel[axes[0]] = slice;
  [row, column].forEach((place, i) => {
    const axis = axes[i + 1], index = place * preview.pixels.stride;
    voxel[axis] = flipped.includes(axis) ? shape[axis] - 1 - index : index;
  });
  return voxel;
}
