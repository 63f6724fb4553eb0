// The pages are complete without this script. It adds searching, sorting, the choice of view and highlighting.
"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ").toLowerCase();

function setUpList(list) {
  const [search, sort, method, count] = ["search", "sort", "method", "count"].map((id) => document.getElementById(id));
  const items = [...list.children];
  const texts = items.map((item) => plain(item.dataset.text));

  function filter() {
    const words = plain(search.value).split(/\s+/);
    items.forEach((item, index) => {
      const hasMethod = !method.value || item.dataset.methods.split(" ").includes(method.value);
      item.hidden = !(hasMethod && words.every((word) => texts[index].includes(word)));
    });
    const shown = items.filter((item) => !item.hidden).length;
    count.value = shown < items.length ? `${shown} of ${items.length}` : "";
  }

  function order() {
    const key = sort.value;
    list.append(...(key ? [...items].sort((a, b) => b.dataset[key] - a.dataset[key]) : items));
  }

  search.addEventListener("input", filter);
  method.addEventListener("change", filter);
  sort.addEventListener("change", order);
  addEventListener("pageshow", () => {
    filter(); // after "back", the browser has refilled the controls
    if (sort.value) order();
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
}

// The window's name lasts from page to page, which storage need not do for pages opened from disk.
function setUpViews(choices) {
  for (const choice of choices) {
    choice.addEventListener("change", () => (window.name = document.body.dataset.view = choice.value));
    if (choice.value === window.name) {
      choice.checked = true;
      document.body.dataset.view = choice.value;
    }
  }
}

function setUpLegend(entries) {
  const light = (pattern) => all("[data-pattern]").forEach((e) => e.classList.toggle("lit", e.dataset.pattern === pattern));
  for (const entry of entries) {
    for (const type of ["pointerenter", "focusin"]) entry.addEventListener(type, () => light(entry.dataset.pattern));
    for (const type of ["pointerleave", "focusout"]) entry.addEventListener(type, () => light(null));
  }
}

all("#items").forEach(setUpList);
setUpViews(all("input[name=view]"));
setUpLegend(all(".legend [data-pattern]"));
