// Sorting, filtering and keys for the HTML report. Each page can be read without this script.

/**
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {HTMLElement[]}
 */
function all(selector, within = document) {
  return [...within.querySelectorAll(selector)].filter((it) => it instanceof HTMLElement);
}

/** A browser takes seconds to lay out thousands of rows, so a folder shows this many at a time. */
const ROWS_AT_ONCE = 200;

/**
 * A file or a folder of the tree.
 * @typedef {object} Entry
 * @property {HTMLElement} item
 * @property {number} place Among its neighbours, by name.
 * @property {Entry[]} entries Those of a folder, in the order that is shown.
 * @property {HTMLElement | undefined} list Where a folder shows them.
 * @property {HTMLDetailsElement | null} details
 * @property {boolean} startsOpen
 * @property {boolean} matches Whether the filter accepts it, or anything in it.
 */

/**
 * @param {HTMLElement} item
 * @param {number} place
 * @returns {Entry}
 */
function readEntry(item, place) {
  const list = "path" in item.dataset ? undefined : all(":scope > ul, :scope > * > ul", item)[0];
  const entries = list ? all(":scope > li", list).map(readEntry) : [];
  const details = list?.closest("details") ?? null;
  return { item, place, entries, list, details, startsOpen: !!details?.open, matches: true };
}

const tree = all("#tree").map(readEntry)[0];
const headings = all("#tree button");
const filter = document.querySelector("input");

/**
 * Shows the matching entries of a folder up to `limit`, and a button for the rest.
 * @param {Entry} folder
 * @param {number} limit
 */
function draw(folder, limit) {
  const items = folder.entries.filter((it) => it.matches).map((it) => it.item);
  folder.list?.replaceChildren(...items.slice(0, limit));
  if (items.length <= limit) return;
  const more = document.createElement("button");
  more.className = "row more";
  more.textContent = `Show more of the other ${(items.length - limit).toLocaleString("en")}`;
  more.addEventListener("click", () => {
    draw(folder, 2 * limit);
    all(".row", items[limit])[0]?.focus();
  });
  folder.list?.appendChild(document.createElement("li")).append(more);
}

/**
 * Changes each folder, the inner ones first, and draws it anew.
 * @param {Entry | undefined} entry
 * @param {(folder: Entry) => void} change
 */
function update(entry, change) {
  if (!entry?.list) return;
  for (const inner of entry.entries) update(inner, change);
  change(entry);
  draw(entry, ROWS_AT_ONCE);
}

/**
 * Column 0 has the names. An entry with nothing to count in the column comes last.
 * @param {number} column
 * @param {boolean} isDescending
 */
function sort(column, isDescending) {
  update(tree, (folder) => {
    const keyed = folder.entries.map((entry) => {
      const cell = entry.item.querySelector(".row")?.children[column];
      const key = column ? cell?.getAttribute("data-percent") : entry.place;
      return {
        entry,
        key: key === null ? Number.MAX_VALUE : Number(key) * (isDescending ? -1 : 1),
      };
    });
    keyed.sort((one, other) => one.key - other.key || one.entry.place - other.entry.place);
    folder.entries = keyed.map((it) => it.entry);
  });
  for (const [index, heading] of headings.entries()) {
    heading.setAttribute("aria-pressed", String(index === column));
    heading.classList.toggle("descending", index === column && isDescending);
  }
}

/**
 * Also opens the folders of the first matches.
 * @param {string} text
 */
function showPathsWith(text) {
  const wanted = text.trim().toLowerCase();
  let room = ROWS_AT_ONCE;
  update(tree, (folder) => {
    const leadsOn = room > 0 || folder.entries.some((it) => it.details?.open);
    for (const file of folder.entries.filter((it) => !it.list)) {
      file.matches = !!file.item.dataset.path?.toLowerCase().includes(wanted);
      room -= Number(file.matches);
    }
    folder.matches = folder.entries.some((it) => it.matches);
    if (folder.details)
      folder.details.open = wanted ? folder.matches && leadsOn : folder.startsOpen;
  });
  for (const note of all("#no-match")) note.hidden = !!tree?.matches;
}

/**
 * Focuses the nearest visible match after the focus or the linked line, or before it.
 * @param {string} selector
 * @param {1 | -1} direction
 */
function step(selector, direction) {
  const focused = document.activeElement;
  const from = (focused === document.body ? all(":target")[0] : focused) ?? document.body;
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const stops = all(selector);
  if (direction < 0) stops.reverse();
  const next = stops.find((it) => from.compareDocumentPosition(it) & side && it.checkVisibility());
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: tree ? "nearest" : "center" });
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
const keys = tree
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
update(tree, () => {});
