// Sorting, filtering and keys for the HTML report. Each page can be read without this script.

/**
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {HTMLElement[]}
 */
function all(selector, within = document) {
  return [...within.querySelectorAll(selector)].filter((it) => it instanceof HTMLElement);
}

/** The entries of each folder, in the order of their names. */
const folders = all("#tree ul").map((list) => ({ list, entries: all(":scope > li", list) }));
const headings = all("#tree button");
const filter = document.querySelector("input");

/**
 * Column 0 has the names. An entry with nothing to count in the column comes last.
 * @param {number} column
 * @param {boolean} isDescending
 */
function sort(column, isDescending) {
  const sign = isDescending ? -1 : 1;
  for (const { list, entries } of folders) {
    const keyed = entries.map((entry, index) => {
      const value = column ? entry.querySelector(".row")?.children[column] : undefined;
      const key = column ? value?.getAttribute("data-percent") : index;
      return { entry, key: key === null ? Number.MAX_VALUE : sign * Number(key) };
    });
    list.replaceChildren();
    for (const { entry } of keyed.sort((one, other) => one.key - other.key)) list.append(entry);
  }
  for (const [index, heading] of headings.entries()) {
    heading.setAttribute("aria-pressed", String(index === column));
    heading.classList.toggle("descending", index === column && isDescending);
  }
}

/** @param {string} text */
function showPathsWith(text) {
  const wanted = text.trim().toLowerCase();
  // A folder comes before those within it, and is hidden if all that it holds is.
  for (const entry of folders.flatMap((it) => it.entries).reverse()) {
    const details = entry.querySelector("details");
    entry.hidden = details
      ? !details.querySelector(":scope > ul > li:not([hidden])")
      : !entry.dataset.path?.toLowerCase().includes(wanted);
    if (details && wanted) details.open = !entry.hidden;
  }
  for (const note of all("#no-match")) note.hidden = !!folders[0]?.entries.some((it) => !it.hidden);
}

/**
 * Focuses the nearest visible match after the focus, or before it.
 * @param {string} selector
 * @param {1 | -1} direction
 */
function step(selector, direction) {
  const from = document.activeElement ?? document.body;
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const stops = all(selector);
  if (direction < 0) stops.reverse();
  const next = stops.find((it) => from.compareDocumentPosition(it) & side && it.checkVisibility());
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: folders.length ? "nearest" : "center" });
}

/** @param {boolean} open */
function fold(open) {
  const row = document.activeElement;
  const folder = row?.closest("details");
  if (folder && row === folder.firstElementChild && folder.open !== open) folder.open = open;
  else if (open) step("#tree li .row", 1);
  else row?.closest("ul")?.closest("details")?.querySelector("summary")?.focus();
}

/** @type {Record<string, () => void>} */
const keys = folders.length
  ? {
      ArrowDown: () => step("#tree li .row", 1),
      ArrowUp: () => step("#tree li .row", -1),
      ArrowRight: () => fold(true),
      ArrowLeft: () => fold(false),
      "/": () => filter?.focus(),
    }
  : {
      n: () => step(".stop", 1),
      p: () => step(".stop", -1),
      u: () => all("#up")[0]?.click(),
    };

document.addEventListener("keydown", (event) => {
  const action = keys[event.key];
  const isTyping = event.target === filter && event.key !== "ArrowDown";
  if (!action || isTyping || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  action();
});

for (const [column, heading] of headings.entries()) {
  heading.addEventListener("click", () => {
    sort(column, heading.matches("[aria-pressed=true]:not(.descending)"));
  });
}
filter?.addEventListener("input", () => showPathsWith(filter.value));
