// Sorting and filtering. A row never leaves its group, and keeps the place that it was given.
"use strict";

const rowsOf = (parent) => [...parent.querySelectorAll("tr[data-level]")];

function sortBy(heading) {
  const table = heading.closest("table");
  const numeric = heading.matches(".number, .place");
  const first = heading.matches(".number") ? "descending" : "ascending";
  const was = heading.getAttribute("aria-sort");
  const order = { ascending: "descending", descending: "ascending" }[was] ?? first;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);

  const key = (row) => row.cells[heading.cellIndex].dataset.sort;
  const compare = (one, other) => {
    const [a, b] = [key(one), key(other)];
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined); // empty cells last
    return (order === "ascending" ? 1 : -1) * (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  };
  for (const group of table.tBodies) group.append(...rowsOf(group).sort(compare));
}

function filter() {
  const words = document.getElementById("text").value.toLowerCase().split(/\s+/);
  const level = document.getElementById("level").value;
  const rows = rowsOf(document);
  for (const row of rows) {
    const text = row.querySelector(".model").textContent.toLowerCase();
    row.hidden = !(words.every((word) => text.includes(word)) && [row.dataset.level, ""].includes(level));
  }
  for (const part of document.querySelectorAll("tbody, .board, .task")) {
    part.hidden = rowsOf(part).every((row) => row.hidden);
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${rows.length} rows`;
}

for (const button of document.querySelectorAll("thead button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
const search = document.querySelector("search");
if (search) {
  search.hidden = false;
  search.addEventListener("input", filter);
  addEventListener("pageshow", filter); // going back restores the fields
}
