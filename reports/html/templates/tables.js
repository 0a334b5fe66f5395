// A header's button sorts its table: by value where cells have one, and otherwise as text.
const collator = new Intl.Collator("en", { numeric: true });

function compare(a, b, direction) {
  const rank = (cell) => ("value" in cell.dataset ? 0 : cell.textContent ? 1 : 2);
  if (rank(a) !== rank(b)) return rank(a) - rank(b); // blanks go last, both ways
  if (rank(a) === 0) return direction * (a.dataset.value - b.dataset.value);
  return direction * collator.compare(a.textContent, b.textContent);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.parentElement;
    const column = header.cellIndex;
    const body = header.closest("table").tBodies[0];
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const each of header.parentElement.cells) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const rows = [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], direction));
    body.replaceChildren();
    for (const row of rows) body.append(row);
  });
}

// Whatever a table does not show, it says so: rows with a button, and columns with a line.
const MOST_UNFOLDED_ROWS = 16;
for (const box of document.querySelectorAll(".table")) {
  const cue = box.previousElementSibling;
  new ResizeObserver(() => { cue.hidden = box.scrollWidth <= box.clientWidth + 1; }).observe(box);
  const count = box.querySelector("tbody").rows.length;
  if (count <= MOST_UNFOLDED_ROWS) continue;
  const button = Object.assign(document.createElement("button"), { type: "button", className: "more" });
  const toggle = () => {
    const isFolded = box.classList.toggle("folded");
    button.textContent = isFolded ? `Show all ${count} rows` : "Show fewer rows";
    button.setAttribute("aria-expanded", !isFolded);
  };
  button.addEventListener("click", toggle);
  box.after(button);
  toggle();
}
