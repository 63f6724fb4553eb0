// What all pages share: making elements, loading data and pictures, and coming back to a page as it was left.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const main = document.querySelector("main");
const { catalog, version, cleared } = document.documentElement.dataset;

// `tag` may end in classes, as "p.quiet" does. Strings among the children stay text, and null and false are left out.
function make(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const isDrawn = ["svg", "line", "rect", "text"].includes(name);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  const kept = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) kept.append(child);
  element.replaceChildren(kept);
  return element;
}

const thousands = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
const joined = (parts, separator = ", ") => parts.map((part, at) => [at ? separator : null, part]);

// Only none is 0% and only all is 100%.
function percent(share) {
  if (share == null) return "n/a";
  if (share > 0 && share < 0.01) return "<1%";
  return share > 0.99 && share < 1 - 1e-9 ? ">99%" : `${Math.round(100 * share)}%`;
}

// Of the page of a `category`, a `pattern` or an `image`.
function address(subject) {
  const stated = Object.entries(subject).filter(([, value]) => value != null);
  return `page.html?${new URLSearchParams(stated).toString() || "all"}`;
}

// Data comes as scripts that call `receive`, since a page that is opened from disk can fetch nothing.
const loads = new Map();

function load(name) {
  if (!loads.has(name)) {
    const loading = {};
    loading.value = new Promise((resolve, reject) => {
      loading.resolve = resolve;
      const onerror = () => reject(new Error(`The report lacks its file data/${name}.js. Copy its whole folder.`));
      document.head.append(make("script", { src: `data/${name}.js?${version}`, onerror }));
    });
    loads.set(name, loading);
  }
  return loads.get(name).value;
}

function receive(name, value) {
  Object.assign(loads.get(name), { received: value }).resolve(value);
}

let index; // the categories, the runs and the patterns of the whole report, and the sizes of its packs

async function loadItem(list, number) {
  const size = index.packs[list];
  return (await load(`${list}-${Math.floor(number / size)}`))[number % size];
}

function patternAt(number) {
  const [id, category, run, plainName, hasBox, warnings, name, verdict] = index.patterns[number];
  const stored = { name: name ?? "", verdict: verdict ?? "" };
  return { number, id, category: index.categories[category], run, plainName, hasBox, warnings, stored };
}

// A large report keeps its pictures in packs, each of which is loaded when one of them comes near the screen.
const packedPictures = new IntersectionObserver(
  (entries) =>
    entries
      .filter((entry) => entry.isIntersecting)
      .forEach(async ({ target }) => {
        packedPictures.unobserve(target);
        target.src = `data:image/jpeg;base64,${await loadItem("pictures", Number(target.dataset.picture))}`;
      }),
  { rootMargin: "400px" },
);

function watchPictures(within) {
  all("img[data-picture]:not([src])", within).forEach((picture) => packedPictures.observe(picture));
  return within;
}

// What the browser keeps for all tabs. Where it allows no storage, values last as long as the page.
const storage = {
  spare: new Map(),
  get(key) {
    try {
      return JSON.parse(localStorage.getItem(`fieldmark ${key}`)) ?? this.spare.get(key);
    } catch {
      return this.spare.get(key);
    }
  },
  set(key, value) {
    try {
      if (value == null) localStorage.removeItem(`fieldmark ${key}`);
      else localStorage.setItem(`fieldmark ${key}`, JSON.stringify(value));
    } catch {
      this.spare.set(key, value);
    }
  },
  keys() {
    try {
      return [...Object.keys(localStorage).map((key) => key.replace("fieldmark ", "")), ...this.spare.keys()];
    } catch {
      return [...this.spare.keys()];
    }
  },
};

// Calls `show` now, and whenever another page may have changed the storage.
function followStorage(show) {
  for (const type of ["pageshow", "storage"]) addEventListener(type, show);
  show();
}

// Text that a spreadsheet would run as a formula gets a leading apostrophe, as in all of Fieldmark's CSV.
function download(file, rows) {
  const text = (value) => (/^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : value);
  const cell = (value) => (typeof value === "string" ? `"${text(value).replaceAll('"', '""')}"` : value);
  const csv = new Blob(
    rows.map((row) => `${row.map(cell).join(",")}\n`),
    { type: "text/csv" },
  );
  make("a", { href: URL.createObjectURL(csv), download: file }).click();
}

// Single keys, unless the user is typing or choosing.
function onKeys(actions) {
  addEventListener("keydown", (event) => {
    const isTaken = event.target.matches("input:is([type=search], [type=text]), select");
    if (isTaken || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

// The state of a page lies in its entry of the history, so that Back restores it whether or not the page was cached.
const state = { ...history.state };

// Writing the history while the page is being left would keep it out of the browser's cache, so only changes are written.
function remember(values) {
  if (JSON.stringify(Object.assign(state, values)) !== JSON.stringify(history.state)) history.replaceState(state, "");
}

// What a <details> must load before it can be shown open.
const fillers = new WeakMap();

async function keepPlace() {
  const folds = all("details");
  for (const [at, fold] of folds.entries()) {
    if (state.open) fold.open = state.open.includes(at);
    if (fold.open) await fillers.get(fold)?.();
    fold.addEventListener("toggle", () => fold.open && fillers.get(fold)?.());
  }
  history.scrollRestoration = "manual";
  if (state.scroll != null) scrollTo(0, state.scroll);
  else document.getElementById(location.hash.slice(1))?.scrollIntoView();

  let pending;
  const save = () => remember({ scroll: scrollY, open: folds.flatMap((fold, at) => (fold.open ? [at] : [])) });
  const saveSoon = () => (clearTimeout(pending), (pending = setTimeout(save, 150)));
  for (const type of ["click", "keydown"]) addEventListener(type, save, true);
  for (const type of ["scroll", "toggle"]) addEventListener(type, saveSoon, true);
  addEventListener("popstate", (event) => event.state?.scroll != null && scrollTo(0, event.state.scroll));
}

async function start(show) {
  try {
    index = await load("index");
    await show();
    watchPictures(main);
    setUpDrafts();
    await keepPlace();
  } catch (error) {
    main.prepend(make("p.reason", { role: "alert" }, error.message));
    throw error;
  } finally {
    main.removeAttribute("aria-busy");
  }
}
