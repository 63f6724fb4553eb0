// The pages of a category, a pattern and an image. The address says which. mining/report/records.py writes their data.
"use strict";

const ROWS_AT_ONCE = { elsewhere: 20, files: 200, legend: 200 };
const DRAWN_AT_FIRST = 8; // patterns on an image

const titleOf = (category) => category ?? "Whole collection";
const categoryLink = (category) => make("a", { href: address({ category }) }, titleOf(category));
const ofCategory = (pattern) => (pattern.category === null ? "" : ` of ${pattern.category}`);
const heading = (title, remark) => make("h2", {}, title, remark && [" ", make("small", {}, remark)]);
const command = (words) => make("code", {}, `fieldmark ${words.replace("CATALOG", () => catalog)}`);
const patternLink = (pattern) =>
  showing(make("a", { href: address({ pattern: pattern.id }) }), (link) => fill(link, nameOf(pattern)));

function table(headings, body) {
  return make(
    "table",
    {},
    make(
      "thead",
      {},
      make(
        "tr",
        {},
        headings.map((text) => make("th", {}, text)),
      ),
    ),
    body,
  );
}

const tableRow = (cells) =>
  make(
    "tr",
    {},
    cells.map((cell) => make("td", {}, cell)),
  );

function tags(pattern) {
  return showing(make("span.tags"), (line) => {
    const verdict = opinion(pattern, "verdict");
    const plain = [...index.runs[pattern.run], ...(verdict ? [`reviewed: ${verdict}`] : [])];
    const warnings = pattern.warnings.map((warning) => make("span.tag.warning", {}, warning));
    fill(line, joined([...plain.map((text) => make("span.tag", {}, text)), ...warnings], " "));
  });
}

function setTitle(title, ...trail) {
  document.title = `${title} · Fieldmark`;
  document.querySelector("nav").append(...trail);
}

async function loadCategory(name) {
  const number = index.categories.indexOf(name);
  const record = await loadItem("categories", number);
  const pattern = (at) => ({ ...patternAt(at), ...record.patterns[at] });
  const tile = (shown, example, options) => tileOf(shown, example, record.images[example.image], options);
  return { ...record, name, number, things: record.things.map((thing) => thing.map(pattern)), tile };
}

function figures(pattern) {
  const entry = (term, ...value) => make("div", {}, make("dt", {}, term), make("dd", {}, value));
  const strong = (text) => make("strong", {}, text);
  const [share, low, high] = [pattern.frequency, pattern.frequency_low, pattern.frequency_high];
  const interval = share != null && make("small", {}, ` ${percent(low)} to ${percent(high)}`);
  const estimate = entry(pattern.errors ? "Of the errors" : "Held-out estimate", strong(percent(share)), interval);
  estimate.append(make("dd.wide", {}, bar(share, low, high)));
  const isContrast = pattern.category !== null;
  return make(
    "dl.figures",
    {},
    estimate,
    isContrast && entry("Elsewhere", strong(percent(pattern.other_rate))),
    isContrast && entry("Precision", strong(percent(pattern.precision))),
    pattern.locality != null && entry("Locality", strong(pattern.locality.toFixed(2))),
  );
}

function remarks(pattern, same, near = []) {
  const byMethod = (other) => [
    patternLink(other),
    other.category === pattern.category ? "" : ofCategory(other),
    ` by ${index.runs[other.run].join(", ")}`,
  ];
  return [
    pattern.errors && make("p", {}, pattern.errors),
    pattern.shortcut_reason && make("p.reason", {}, pattern.shortcut_reason),
    same.length > 0 && make("p.quiet.also", {}, "Also found as ", joined(same.map(byMethod))),
    near.length > 0 && make("p.quiet.also", {}, "In the same place, at another size: ", joined(near.map(byMethod))),
  ];
}

function thingRow(category, pattern) {
  const others = pattern.thing.filter((other) => other.number !== pattern.number);
  const [same, near] = [true, false].map((is) => others.filter((other) => pattern.links.includes(other.number) === is));
  const { best = [], typical = [] } = pattern.examples;
  const some = typical.filter((_, at) => at % 2 === 0);
  const examples = [...best.slice(0, 6 - some.length), ...some];
  const title = make("h2", {}, patternLink(pattern), " ", tags(pattern));
  return make(
    "li.reviewed",
    { tabindex: -1 },
    make("div", {}, title, make("p.count", {}, pattern.count), figures(pattern)),
    diagrams(pattern),
    make(
      "div",
      {},
      make(
        "div.tiles",
        {},
        examples.map((example) => category.tile(pattern, example)),
      ),
      make("div.below", {}, make("div", {}, remarks(pattern, same, near)), reviewForm([pattern, ...same])),
    ),
  );
}

function alignedParts(category, whole) {
  const parts = category.things.flat().filter((pattern) => pattern.kind === "part" && pattern.run === whole.run);
  parts.sort((one, other) => one.rank - other.rank);
  const row = (cells) => make("div.tiles.aligned", { style: `--across:${parts.length + 1}` }, cells);
  const rows = [...(whole.examples.best ?? []), ...(whole.examples.typical ?? [])].map((example) => {
    const cells = parts.map((part) => {
      const same = Object.values(part.examples)
        .flat()
        .filter((each) => each.image === example.image);
      return same.length
        ? category.tile(part, same.find((each) => each.heat) ?? same[0])
        : make("span.quiet", {}, "not found");
    });
    return row([category.tile(whole, example), cells]);
  });
  const headings = row([whole, ...parts].map((pattern) => make("h3", {}, patternLink(pattern))));
  const title = heading("Aligned parts", "Each row is one image: the object, and then each part");
  return rows.length > 0 && make("section", {}, title, headings, rows);
}

async function showCategory(name) {
  const category = await loadCategory(name);
  const patterns = category.things.flat();
  const [things, list] = [category.things.length, make("ul.rows")];
  const found = things < patterns.length ? `${plural(things, "distinct thing")}, from ` : "";
  const explained = patterns.length
    ? [
        "A row has its three best held-out examples, then three typical ones. ",
        make("a", { href: "#terms" }, "How to read this"),
        ".",
      ]
    : [
        "A report written with ",
        make("code", {}, "--unconfirmed"),
        " also has the candidates that were not confirmed.",
      ];
  const neighbours = { "[": index.categories[category.number - 1], "]": index.categories[category.number + 1] };
  setTitle(titleOf(name), make("span", {}, titleOf(name)));
  fill(
    main,
    make(
      "header",
      {},
      make("h1", {}, titleOf(name)),
      make(
        "p.lead",
        {},
        `${found}${plural(patterns.length, "pattern")} in ${plural(category.size, "image")}. `,
        explained,
      ),
      category.notes.map(([method, note]) => make("p.reason", {}, `${method}: ${note}`)),
      patterns.length > 0 && keyHelp({ "j k": "rows", "[ ]": "categories" }),
    ),
    list,
    patterns.filter((pattern) => pattern.kind === "object").map((whole) => alignedParts(category, whole)),
  );

  function isFound(query, pattern) {
    const shown = [
      nameOf(pattern),
      index.runs[pattern.run],
      pattern.warnings,
      opinion(pattern, "verdict"),
      pattern.shortcut_reason,
    ];
    return matches(query, shown.flat().join(" ")) || (query.trim().length >= 6 && pattern.id.startsWith(query.trim()));
  }
  const firstFound = (thing, query, method) =>
    thing
      .filter((each) => (!method || each.method === method) && isFound(query, each))
      .slice(0, method ? undefined : 1);
  setUpFinder(list, {
    what: "patterns",
    orders: { "": "Rank", frequency: "Held-out estimate", precision: "Precision", locality: "Locality" },
    methods: [...new Set(patterns.map((pattern) => pattern.method))].sort(),
    choose: (query, method) =>
      category.things.flatMap((thing) => firstFound(thing, query, method).map((pattern) => ({ ...pattern, thing }))),
    render: (pattern) => thingRow(category, pattern),
    tools: viewSwitch(),
  });
  setUpReviewKeys();
  for (const [key, other] of Object.entries(neighbours)) {
    if (other !== undefined) onKeys({ [key]: () => location.assign(address({ category: other })) });
  }
}

function exampleSections(category, pattern) {
  const section = (title, remark, examples, masked) => {
    const tiles = examples.map((example) => {
      const image = category.images[example.image];
      const name =
        title === "In other images" && image.categories.length
          ? image.categories.join(", ")
          : image.path.split("/").pop();
      return category.tile(pattern, example, {
        masked,
        caption: `score ${Number(example.score.toPrecision(3))} · ${name}`,
      });
    });
    return tiles.length > 0 && make("section", {}, heading(title, remark), make("div.tiles", {}, tiles));
  };
  const { best = [], typical = [], elsewhere = [] } = pattern.examples;
  const more = [
    "The pixels that all of its filters respond to. For more: ",
    command(`show CATALOG ${pattern.id} --out sheet.png`),
  ];
  return [
    section("Best examples", "The highest scores", best),
    section("Typical examples", "Drawn at random from the rest", typical),
    section("In other images", "The highest scores outside the category", elsewhere),
    section(
      "Gradient masks",
      more,
      best.filter((example) => example.mask),
      true,
    ),
  ];
}

function whereElse(pattern) {
  if (pattern.category === null) return null;
  const title = heading("Where else it fires", pattern.elsewhere.length ? null : "In no other held-out image");
  const [known, body] = [new Set(index.categories), make("tbody")];
  const named = (other) => (other === null ? "No category" : known.has(other) ? categoryLink(other) : other);
  const render = ([other, hits, images]) =>
    tableRow([named(other), `${hits} of ${images}`, percent(hits / images), bar(hits / images)]);
  const more = inParts("elsewhere", body, pattern.elsewhere, render, ROWS_AT_ONCE.elsewhere);
  const rows = pattern.elsewhere.length > 0 && table(["Category", "Held-out images", "Rate", ""], body);
  return make("section", { id: "elsewhere" }, title, rows, more);
}

function fileList(pattern) {
  const elsewhere =
    pattern.category === null ? "" : ` of ${pattern.category} and ${thousands(pattern.other_files)} elsewhere`;
  const inside = make("div");
  const fold = make(
    "details",
    {},
    make("summary", {}, heading("Files", thousands(pattern.own_files) + elsewhere)),
    inside,
  );
  fillers.set(fold, async () => {
    const [files, body] = [await loadItem("files", pattern.number), make("tbody")];
    const columns = ["path", "categories", "split", "score", "boxes", "x", "y", "width", "height"];
    const onclick = () => download("files.csv", [columns, ...files.map((file) => file.slice(0, -1).flat())]);
    const render = ([path, categories, split, score, boxes, , image]) => {
      const link = image === null ? path : make("a", { href: address({ image, pattern: pattern.id }) }, path);
      return tableRow([link, categories, split.replace("_", " "), score, boxes]);
    };
    const searched = "Outside its category, only held-out images may have been searched. To search all: ";
    fill(
      inside,
      make("p", {}, make("button", { type: "button", onclick }, `Download all ${thousands(files.length)} (CSV)`)),
      make(
        "p.quiet",
        {},
        "The same by command: ",
        command(`export CATALOG --format csv --pattern ${pattern.id} --out files.csv`),
      ),
      pattern.category !== null &&
        make(
          "p.quiet",
          {},
          searched,
          command(`match CATALOG ${index.sources[pattern.run]} --pattern ${pattern.id} --csv`),
        ),
      table(["File", "Category", "Split", "Score", "Boxes"], body),
      inParts("files", body, files, render, ROWS_AT_ONCE.files),
    );
  });
  return make("section", { id: "files" }, fold);
}

async function showPattern(number) {
  const category = await loadCategory(patternAt(number).category);
  const thing = category.things.find((each) => each.some((pattern) => pattern.number === number));
  const pattern = thing.find((each) => each.number === number);
  const title = showing(make("h1"), (element) => fill(element, nameOf(pattern) + ofCategory(pattern)));
  const evidence = [
    `${percent(pattern.frequency)} of ${thousands(pattern.held_out_images)} ${pattern.errors ? "errors" : "held-out images"} have it`,
    pattern.category !== null && `, and ${percent(pattern.other_rate)} of ${thousands(pattern.other_images)} others`,
    ` (q = ${pattern.q_value?.toPrecision(2)}). `,
    make("a", { href: "#terms" }, "How to read this"),
    ".",
  ];
  const unique = `${title.textContent} · ${pattern.method} ${pattern.id.slice(0, 6)}`;
  setTitle(unique, categoryLink(category.name), make("span", {}, pattern.plainName));
  fill(
    main,
    make(
      "header.summary.reviewed",
      { tabindex: -1 },
      make(
        "div",
        {},
        title,
        make("p", {}, tags(pattern), " ", make("code", {}, pattern.id), make("small", {}, ` rank ${pattern.rank}`)),
        make("p.lead", {}, make("strong", {}, `${pattern.count}. `), evidence),
        remarks(pattern, pattern.links.map(patternAt)),
        reviewForm([pattern]),
        keyHelp({}),
      ),
      figures(pattern),
      diagrams(pattern),
    ),
    make("div.tools", {}, viewSwitch()),
    exampleSections(category, pattern),
    whereElse(pattern),
    fileList(pattern),
  );
  setUpReviewKeys();
}

// One pattern may be chosen, at first the one whose example was clicked. Pointing at another shows that one meanwhile.
async function showImage(number, asked) {
  const image = await loadItem("images", number);
  const found = image.found.map(([at, isOwn, score, boxes]) => ({ ...patternAt(at), isOwn, score, boxes }));
  found.sort((one, other) => (other.id === asked) - (one.id === asked));
  found.forEach((pattern, at) => Object.assign(pattern, { place: at + 1, hue: `--hue:${45 + at * 137}` }));
  const [layer, legend] = [make("div.boxes"), make("ol.legend")];
  const every = make("input", { type: "checkbox", id: "every-box", autocomplete: "off", checked: state.every });
  const chosen = () => found.find((pattern) => pattern.id === (state.chosen === undefined ? asked : state.chosen));

  function draw(lit = chosen()) {
    const usual = every.checked ? found : found.filter((pattern) => pattern.isOwn).slice(0, DRAWN_AT_FIRST);
    const drawn = lit ? [...usual.filter((pattern) => pattern !== lit && every.checked), lit] : usual;
    const groups = drawn
      .filter((pattern) => pattern.hasBox)
      .map((pattern) => {
        const boxes = boxesOn(image, pattern.boxes);
        for (const box of boxes) box.append(make("b", {}, pattern.place));
        return make(pattern === lit ? "div.lit" : "div", { style: pattern.hue, "data-pattern": pattern.id }, boxes);
      });
    fill(layer, groups);
    for (const entry of legend.children) entry.classList.toggle("lit", entry.dataset.pattern === lit?.id);
  }

  function entry(pattern) {
    const onclick = (event) => {
      if (event.target.closest("a")) return;
      remember({ chosen: pattern === chosen() ? null : pattern.id });
      draw();
    };
    const pointing = {
      onpointerenter: (event) => event.pointerType === "mouse" && draw(pattern),
      onpointerleave: () => draw(),
    };
    const boxes = pattern.hasBox
      ? `${pattern.boxes.length} ${pattern.boxes.length > 1 ? "boxes" : "box"}`
      : "the whole image";
    return make(
      "li",
      { style: pattern.hue, "data-pattern": pattern.id, onclick, ...pointing },
      make("button", { type: "button", "aria-label": `Show ${nameOf(pattern)}${ofCategory(pattern)}` }, pattern.place),
      make(
        "span",
        {},
        patternLink(pattern),
        ofCategory(pattern),
        make("br"),
        tags(pattern),
        make("small", {}, ` score ${Number(pattern.score.toPrecision(3))} · ${boxes}`),
      ),
    );
  }

  every.addEventListener("change", () => (remember({ every: every.checked }), draw()));
  const facts = [
    `${image.width} × ${image.height} pixels`,
    image.categories.join(", ") || "no category",
    plural(found.length, "pattern"),
  ];
  setTitle(
    image.path,
    ...image.categories
      .filter((name) => index.categories.includes(name))
      .slice(0, 1)
      .map(categoryLink),
  );
  fill(
    main,
    make("header", {}, make("h1.path", {}, image.path), make("p.lead", {}, facts.join(" · "))),
    found.length > 1 &&
      make("div.tools", {}, make("label", {}, every, " Draw all boxes"), "or choose a pattern to see its own."),
    make(
      "div.annotated",
      {},
      make("div.photo", { style: `--ratio:${image.width / image.height}` }, pictureOf(image), layer),
      make("div", {}, legend, inParts("legend", legend, found, entry, ROWS_AT_ONCE.legend)),
    ),
  );
  draw();
}

function showNothing() {
  fill(
    main,
    make("header", {}, make("h1", {}, "Not in this report"), make("a", { href: "index.html" }, "To the overview")),
  );
}

start(() => {
  const asked = new URLSearchParams(location.search);
  const pattern = index.patterns.findIndex(([id]) => id === asked.get("pattern"));
  if (asked.has("image")) {
    const number = Number(asked.get("image"));
    return Number.isInteger(number) && number >= 0 && number < index.images
      ? showImage(number, asked.get("pattern"))
      : showNothing();
  }
  if (asked.has("pattern")) return pattern < 0 ? showNothing() : showPattern(pattern);
  return index.categories.includes(asked.get("category")) ? showCategory(asked.get("category")) : showNothing();
});
