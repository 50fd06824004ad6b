// Sorting, filtering, choosing models and saving a table. All that a reader chooses is kept in the page's address.
// A row never leaves its group, and keeps the place that it was given.
"use strict";

const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const inView = (element) => !element.closest("[hidden]");
const address = new URL(location);
const chosen = address.searchParams;

function choose(values) {
  for (const [name, value] of Object.entries(values)) {
    chosen.delete(name);
    for (const each of [value].flat().filter(Boolean)) chosen.append(name, each);
  }
  address.hash = location.hash;
  history.replaceState(null, "", address);
}

function sortRows(rows) {
  const [key, order] = [chosen.get("sort"), chosen.get("order") === "ascending" ? "ascending" : "descending"];
  const valueOf = (row) =>
    key === "model"
      ? row.dataset.model.split("/").pop()
      : all("[data-key]", row).find((cell) => cell.dataset.key === key)?.dataset.sort;
  const values = new Map(rows.map((row) => [row, valueOf(row)]));
  const compare = (one, other) => {
    const [a, b] = [values.get(one), values.get(other)];
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined); // empty cells last
    return (order === "ascending" ? 1 : -1) * (key === "model" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  };
  for (const row of rows.toSorted(compare)) row.parentElement.append(row);
  for (const button of all("[data-sorts]")) button.parentElement.ariaSort = button.dataset.sorts === key ? order : null;
}

function filterRows(rows) {
  const texts = rows.map(({ dataset }) => ({ names: `${dataset.model} ${dataset.names}`, settings: dataset.settings }));
  const [finds, level] = [search(chosen.get("q") ?? "", texts), byId("level").value];
  rows.forEach((row, n) => (row.hidden = !(finds(texts[n]) && row.dataset.levels.includes(level))));
  for (const part of all(".hides")) part.hidden = !part.querySelector("tr[data-model]:not([hidden])");
  const marked = new Set(all("tr:not([hidden]) a.mark").map((mark) => mark.getAttribute("href")));
  for (const note of all(".notes li")) note.hidden = !marked.has(`#${note.id}`);
  for (const sentence of all(".leaders")) sentence.hidden = !!sentence.closest("tbody").querySelector("tr[hidden]");
  const models = (some) => new Set(some.map((row) => row.dataset.model)).size;
  byId("count").textContent = `${models(rows.filter((row) => !row.hidden))} of ${models(rows)} models`;
}

function startTables() {
  const rows = all("tr[data-model]");
  for (const field of all("search input, search select")) {
    field.value = chosen.get(field.id) ?? field.value;
    if (field.selectedIndex < 0) field.selectedIndex = 0;
    field.addEventListener("input", () => {
      choose({ [field.id]: field.value });
      (field.matches("#sort, #order") ? sortRows : filterRows)(rows);
    });
  }
  for (const button of all("[data-sorts]")) {
    button.addEventListener("click", () => {
      const first = button.parentElement.matches(".number") ? "descending" : "ascending";
      const order = { ascending: "descending", descending: "ascending" }[button.parentElement.ariaSort] ?? first;
      choose({ sort: button.dataset.sorts, order });
      sortRows(rows);
    });
  }
  if (chosen.has("sort")) sortRows(rows);
  filterRows(rows);
}

function startSideBySide() {
  const headings = all("thead th[data-model]");
  const models = () => chosen.getAll("model").filter((model) => headings.some((each) => each.dataset.model === model));
  function show(wanted) {
    choose({ model: [...new Set(wanted)] });
    const hidden = [false, ...headings.map((heading) => !wanted.includes(heading.dataset.model))];
    for (const row of all("thead tr, tr.measure")) [...row.cells].forEach((cell, n) => (cell.hidden = hidden[n]));
    for (const row of all("tr.measure")) row.hidden = !row.querySelector("[data-lines]:not([hidden])");
    for (const body of all("tbody")) body.hidden = !body.querySelector("tr.measure:not([hidden])");
    for (const title of all(".group th")) title.colSpan = hidden.filter((each) => !each).length;
    byId("beside").hidden = !wanted.length;
    byId("count").textContent = wanted.length ? `${new Set(wanted).size} chosen` : "No model is chosen yet.";
  }
  byId("add-chosen").addEventListener("click", () => byId("add").value && show([...models(), byId("add").value]));
  for (const button of all(".remove")) {
    button.hidden = false;
    button.addEventListener("click", () => {
      show(models().filter((model) => model !== button.closest("th").dataset.model));
      byId("add").focus();
    });
  }
  show(models());
}

// Saves the lines of leaderboard.csv that belong to the rows in view, in their order.
async function download(event) {
  event.preventDefault();
  const table = event.currentTarget.closest("[data-file]");
  if (!window.CSV_LINES) {
    const script = Object.assign(document.createElement("script"), { src: "lines.js" });
    await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror })));
  }
  const spans = new Set(["0:1", ...all("[data-lines]", table).filter(inView).map((row) => row.dataset.lines)]);
  const file = new Blob(["\ufeff", ...[...spans].flatMap((span) => CSV_LINES.slice(...span.split(":")))], { type: "text/csv" });
  const name = `${table.dataset.file.replace(/[^\w-]+/g, "-")}.csv`;
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name }).click();
}

if (byId("moved")) location.replace(byId("moved").href + location.hash);
if (byId("q")) startTables();
if (byId("beside")) startSideBySide();
for (const fields of all("search")) fields.hidden = false;
for (const link of all(".download")) link.addEventListener("click", download);
