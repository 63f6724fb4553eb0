// The overview and the pages of findings, which are complete HTML. Only the list of categories is made here.
"use strict";

start(() => {
  const list = document.querySelector(".cards");
  if (!list) return;
  const cards = JSON.parse(document.getElementById("cards").textContent);
  setUpFinder(list, {
    what: "categories",
    orders: { "": "Name", f1: "Best pattern", patterns: "Patterns", shortcuts: "Shortcuts", images: "Images" },
    methods: [...new Set(cards.flatMap((card) => Object.keys(card.methods)))].filter(Boolean).sort(),
    choose: (query, method) =>
      cards
        .filter((card) => card.methods[method] && (!query || matches(query, card.text)))
        .map((card) => card.methods[method]),
    render: (card) => document.createRange().createContextualFragment(card.html).firstElementChild, // Jinja escaped it
    atOnce: Number(list.dataset.atOnce),
  });
});
