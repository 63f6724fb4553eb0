// Naming and judging patterns. A draft stays in the browser until the catalog has it, by way of `review --from`.
"use strict";

const VERDICT_KEYS = { g: "genuine", s: "shortcut", x: "noise" };
const FIELDS = ["name", "verdict"];

// A draft is the new value and the one that it replaces. It lapses once the catalog has anything else.
function draftOf(pattern, field) {
  const [value, replaced] = storage.get(`${field} ${pattern.id}`) ?? [];
  if (value === pattern.stored[field]) storage.set(`${field} ${pattern.id}`, null);
  return replaced === pattern.stored[field] ? value : null;
}

const opinion = (pattern, field) => draftOf(pattern, field) ?? pattern.stored[field];
const nameOf = (pattern) => opinion(pattern, "name") || pattern.plainName;

function setOpinion(patterns, field, value) {
  for (const { id, stored } of patterns)
    storage.set(`${field} ${id}`, value === stored[field] ? null : [value, stored[field]]);
  showOpinions();
}

function draftRows() {
  const drafted = new Set(storage.keys().map((key) => key.slice(key.indexOf(" ") + 1)));
  const patterns = index.patterns.flatMap(([id], number) => (drafted.has(id) ? [patternAt(number)] : []));
  const cell = (draft) => (draft === "" ? cleared : (draft ?? ""));
  const rows = patterns.map((pattern) => [pattern.id, ...FIELDS.map((field) => cell(draftOf(pattern, field)))]);
  return rows.filter((row) => row[1] || row[2]);
}

function downloadDrafts() {
  if (draftRows().length) download("reviews.csv", [["pattern_id", ...FIELDS], ...draftRows()]);
}

// Elements that show an opinion, with the function that brings each up to date.
const showers = new WeakMap();

function showing(element, show) {
  element.dataset.opinion = "";
  showers.set(element, show);
  show(element);
  return element;
}

function showOpinions() {
  all("[data-opinion]").forEach((element) => showers.get(element)(element));
  const [bar, count] = [document.getElementById("drafts"), draftRows().length];
  bar.hidden = !count;
  bar.firstElementChild.textContent = `${plural(count, "review")} not yet in the catalog.`;
}

function setUpDrafts() {
  document.querySelector("#drafts button").addEventListener("click", downloadDrafts);
  onKeys({ d: downloadDrafts });
  followStorage(showOpinions);
}

// The controls show the first pattern's review, and change that of all: they are one thing, by several methods.
function reviewForm(patterns) {
  const [first] = patterns;
  const name = make("input", {
    type: "text",
    placeholder: "Name it",
    "aria-label": `Name of ${first.plainName}`,
    autocomplete: "off",
    oninput: () => setOpinion(patterns, "name", name.value.trim()),
    onkeydown: (event) => ["Enter", "Escape"].includes(event.key) && name.closest(".reviewed").focus(),
  });
  const buttons = Object.values(VERDICT_KEYS).map((verdict) => {
    const onclick = () => setOpinion(patterns, "verdict", opinion(first, "verdict") === verdict ? "" : verdict);
    return make("button", { type: "button", value: verdict, onclick }, verdict);
  });
  return showing(make("div.review", { role: "group", "aria-label": "Review" }, name, buttons), () => {
    if (name.value.trim() !== opinion(first, "name")) name.value = opinion(first, "name");
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === opinion(first, "verdict"));
  });
}

// The keys act on the element of the class "reviewed" that has the focus, or else on the first on the screen.
function setUpReviewKeys() {
  const focused = () => document.activeElement.closest(".reviewed");
  const current = () => focused() ?? all(".reviewed").find((row) => row.getBoundingClientRect().bottom > 120);
  function move(step) {
    const rows = all(".reviewed");
    (focused() ? rows[rows.indexOf(focused()) + step] : current())?.focus();
  }
  function judge(verdict) {
    current()?.focus();
    current()?.querySelector(`button[value=${verdict}]`).click();
  }
  function rename() {
    const name = current()?.querySelector(".review input");
    name?.focus();
    name?.select();
  }
  const verdicts = Object.entries(VERDICT_KEYS).map(([key, verdict]) => [key, () => judge(verdict)]);
  onKeys({ j: () => move(1), k: () => move(-1), n: rename, ...Object.fromEntries(verdicts) });
}

function keyHelp(keys) {
  const help = Object.entries({ ...keys, n: "name", ...VERDICT_KEYS, d: "download reviews" });
  return make(
    "p.quiet.keys",
    {},
    joined(
      help.map(([key, action]) => [make("kbd", {}, key), ` ${action}`]),
      " · ",
    ),
  );
}
