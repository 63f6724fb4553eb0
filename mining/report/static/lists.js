// Lists that are searched, filtered, sorted and shown a part at a time.
"use strict";

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) =>
  folded(text)
    .replace(/['’]s\b/g, "")
    .match(/\p{L}+|\p{N}+/gu) ?? [];

// A word matches whatever the spaces and punctuation, and with or without a last "s".
// A number, or a letter or two, would be found nearly anywhere, and so must start a word.
function matches(query, text) {
  const words = wordsOf(text);
  const letters = folded(text).replace(/[^\p{L}\p{N}]/gu, "");
  const asked = wordsOf(query);
  if (!asked.length) return folded(text).includes(folded(query).trim());
  const starts = (typed) => words.some((word) => word.startsWith(typed) || word.replace(/^0+/, "").startsWith(typed));
  const occurs = (typed) => letters.includes(typed.replace(/(...)s$/, "$1"));
  return asked.every((typed) => (/^(\d+|[a-z]{1,2})$/.test(typed) ? starts(typed) : occurs(typed)));
}

// Fills `list` with the first items. Gives the line below it, which says how many more there are and shows them.
function inParts(key, list, items, render, atOnce) {
  const line = make("p.more");
  function extend(count) {
    list.append(watchPictures(fill(new DocumentFragment(), items.slice(list.children.length, count).map(render))));
    const shown = list.children.length;
    const further = Math.min(Math.max(shown, atOnce), items.length - shown);
    const onclick = () => (remember({ [key]: shown + further }), extend(shown + further));
    const button = make("button", { type: "button", onclick }, `Show ${thousands(further)} more`);
    fill(line, further > 0 && [`${thousands(shown)} of ${thousands(items.length)} `, button]);
  }
  list.replaceChildren();
  extend(state[key] ?? atOnce);
  return line;
}

// Puts a search box, a sort order and a method filter above `list`.
// `choose(query, method)` gives the items to show, and `orders` labels their figures. The order "" is that of `choose`.
function setUpFinder(list, { what, orders, methods, choose, render, atOnce = Infinity, tools = [] }) {
  const select = (id, options) =>
    make(
      "select",
      { id, autocomplete: "off" },
      options.map(([value, label]) => make("option", { value }, label)),
    );
  const label = `Search ${what}`;
  const controls = {
    search: make("input", {
      type: "search",
      id: "search",
      placeholder: label,
      "aria-label": label,
      autocomplete: "off",
    }),
    sort: select("sort", Object.entries(orders)),
    method: select("method", [["", "All"], ...methods.map((method) => [method, method])]),
  };
  const [count, below, total] = [make("output.quiet", { id: "count" }), make("div"), choose("", "").length];

  function show() {
    const [query, key, method] = Object.values(controls).map((control) => control.value);
    const items = choose(query, method);
    if (key) items.sort((one, other) => (other[key] ?? 0) - (one[key] ?? 0));
    count.value = items.length < total ? `${thousands(items.length)} of ${thousands(total)}` : "";
    const nothing = `No ${what}${method && ` by ${method}`} match “${query}”.`;
    fill(
      below,
      inParts("shown", list, items, render, atOnce),
      total > 0 && !items.length && make("p.empty", {}, nothing),
    );
  }

  for (const [name, control] of Object.entries(controls)) {
    control.value = state[name] ?? "";
    control.addEventListener("input", () => (remember({ [name]: control.value, shown: null }), show()));
  }
  const methodFilter = methods.length > 1 && make("label", {}, "Method ", controls.method);
  list.before(
    make("div.tools", {}, controls.search, make("label", {}, "Sort ", controls.sort), methodFilter, count, tools),
  );
  list.after(below);
  onKeys({ "/": () => controls.search.focus() });
  controls.search.addEventListener("keydown", (event) => event.key === "Enter" && list.querySelector("a")?.focus());
  show();
}
