// The overview and the pages of findings, which are complete HTML. Only the list of categories is made here.
"use strict";

start(async () => {
  const list = document.querySelector(".cards");
  if (!list?.children.length) return;
  const { packSize, atOnce, categories } = JSON.parse(document.getElementById("listing").textContent);
  const arriving = [];

  // A card whose pack has yet to arrive is empty for that moment. Jinja has escaped its text.
  function render({ number, method }) {
    const [card, name] = [make("li"), `cards-${Math.floor(number / packSize)}`];
    function show(pack) {
      const parsed = document.createRange().createContextualFragment(pack[number % packSize][method]);
      watchPictures(fill(card, [...parsed.firstElementChild.childNodes]));
    }
    if (loads.get(name)?.received) show(loads.get(name).received);
    else arriving.push(load(name).then(show));
    return card;
  }

  const choose = (query, method) =>
    categories.flatMap(({ text, methods }, number) =>
      methods[method] && (!query || matches(query, text)) ? [{ ...methods[method], number, method }] : [],
    );
  await load("cards-0");
  setUpFinder(list, {
    what: "categories",
    orders: { "": "Name", f1: "Best pattern", patterns: "Patterns", shortcuts: "Shortcuts", images: "Images" },
    methods: [...new Set(categories.flatMap((category) => Object.keys(category.methods)))].filter(Boolean).sort(),
    choose,
    render,
    atOnce,
  });
  await Promise.all(arriving);
});
