// Pictures with their boxes and heat maps, the switch between the views, and small diagrams.
"use strict";

// From a dark veil over what does not respond, through nearly clear, to yellow at the peak.
const HEAT_STOPS = [
  [0, 12, 16, 32, 190],
  [0.45, 60, 30, 70, 120],
  [0.7, 240, 110, 40, 70],
  [1, 255, 215, 60, 130],
];
const HEAT_COLOURS = Array.from({ length: 256 }, (_, level) => {
  const next = HEAT_STOPS.findIndex(([at]) => at > 0 && at >= level / 255);
  const [[start, ...low], [stop, ...high]] = HEAT_STOPS.slice(next - 1);
  return low.map((value, channel) => value + ((high[channel] - value) * (level / 255 - start)) / (stop - start));
});

// The CSS `inset` of a rectangle in an area.
function inset([x, y, width, height], across, down) {
  const edges = [y / down, 1 - (x + width) / across, 1 - (y + height) / down, x / across];
  return edges.map((edge) => `${(100 * edge).toFixed(2)}%`).join(" ");
}

function pictureOf(image) {
  if (image.missing) return make("span.absent", {}, image.missing);
  const source = image.file ? { loading: "lazy", src: image.file } : { "data-picture": image.number };
  return make("img", { alt: image.path, ...source });
}

function boxesOn(image, boxes) {
  const style = (box) => `inset:${inset(box, image.width, image.height)}`;
  return boxes.map((box, at) => make(at ? "i.box.further" : "i.box", { style: style(box) }));
}

function heatMap({ heat, columns }) {
  const levels = [...atob(heat)].map((cell) => cell.charCodeAt(0));
  const pixels = new ImageData(Uint8ClampedArray.from(levels.flatMap((level) => HEAT_COLOURS[level])), columns);
  const canvas = make("canvas.heat", { width: pixels.width, height: pixels.height });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
  return canvas;
}

// A square window on an image, which links to its page. The style sheet lays it out for the chosen view.
function tileOf(pattern, example, image, { caption, masked } = {}) {
  const through = ([x, y, side]) => inset([-x, -y, image.width, image.height], side, side);
  const side = Math.max(image.width, image.height);
  const whole = [(image.width - side) / 2, (image.height - side) / 2, side];
  const frame = make(
    "span.frame",
    { style: `--crop:${through(example.window)};--whole:${through(whole)}` },
    pictureOf(image),
    masked ? make("img.mask", { alt: "", src: example.mask }) : example.heat && heatMap(example),
    pattern.hasBox && boxesOn(image, [example.box, ...(example.further ?? [])]),
  );
  const link = make(
    "a.tile",
    { href: address({ image: image.number, pattern: pattern.id }), title: image.path },
    frame,
  );
  return make("figure", {}, link, caption && make("figcaption", {}, caption));
}

function viewSwitch() {
  const choices = Object.entries({ crop: "Crop", box: "Box", heat: "Heat map" }).map(([value, label]) => {
    const onchange = () => storage.set("view", (document.body.dataset.view = value));
    return make(
      "label",
      {},
      make("input", { type: "radio", name: "view", value, autocomplete: "off", onchange }),
      label,
    );
  });
  followStorage(() => {
    document.body.dataset.view = storage.get("view") ?? "crop";
    for (const { firstChild: choice } of choices) choice.checked = choice.value === document.body.dataset.view;
  });
  const colours = HEAT_STOPS.map(([at, red, green, blue]) => `rgb(${red} ${green} ${blue}) ${100 * at}%`);
  const scale = make("i", { style: `background:linear-gradient(to right, ${colours})` });
  return make(
    "div.viewing",
    {},
    make("span.scale", {}, "ordinary", scale, "peak response"),
    make("fieldset.views", { "aria-label": "View" }, choices),
  );
}

function bar(share, low, high) {
  const interval = low != null && make("i", { style: `left:${100 * low}%;right:${100 - 100 * high}%` });
  return make("span.bar", {}, make("b", { style: `width:${100 * (share ?? 0)}%` }), interval);
}

function gridDiagram({ cells, edges }) {
  const [[top, height], [left, width]] = [0, 1].map((axis) => {
    const places = cells.map((cell) => cell[axis]);
    return [Math.min(...places) - 0.6, Math.max(...places) - Math.min(...places) + 1.2];
  });
  const lines = edges.map(([a, b]) =>
    make("line", { x1: cells[a][1], y1: cells[a][0], x2: cells[b][1], y2: cells[b][0] }),
  );
  const words = cells.map(([row, column, word]) => {
    const transform = `translate(${column} ${row}) scale(.02)`;
    const square = { x: -19, y: -19, width: 38, height: 38, rx: 6, fill: `hsl(${(word * 137) % 360} 55% 80%)` };
    return [make("rect", { transform, ...square }), make("text", { transform, y: 5 }, word)];
  });
  const described = { role: "img", "aria-label": `A grid of ${cells.length} visual words` };
  const drawing = make("svg", { ...described, viewBox: [left, top, width, height].join(" ") }, lines, words);
  return make("figure.grid", {}, drawing, make("figcaption", {}, "Visual words"));
}

function diagrams({ grid, places }) {
  const map = places && make("img", { src: places, alt: "Where in the frame it occurs" });
  const caption = make("figcaption", {}, "In the frame");
  return make("div.diagrams", {}, grid && gridDiagram(grid), map && make("figure.places", {}, map, caption));
}
