// A page writes its defaults to the URL one at a time. Keep one history entry per user action,
// so that Back undoes exactly one action.
let hasUserActed = false;
for (const eventType of ["pointerdown", "keydown"]) {
  addEventListener(eventType, () => (hasUserActed = true), true);
}
const pushState = history.pushState;
history.pushState = (...args) => {
  (hasUserActed ? pushState : history.replaceState).apply(history, args);
  hasUserActed = false;
};

// Makes a click on a cell, or Enter, select the cell's row. Streamlit's cell selection cannot do this: it also
// fires on Tab and on the arrow keys, so keyboard users would open a row just by moving to it.
const TABLE_HEADER_HEIGHT = 36;
const TABLE_CHECKBOX_WIDTH = 36;

function findSelectableGrid(event) {
  return event.target.closest?.('[class*="st-key-selectable-"] [data-testid="stDataFrame"]');
}

function toggleFocusedRow(grid) {
  const shiftSpace = { key: " ", code: "Space", keyCode: 32, shiftKey: true, bubbles: true, cancelable: true };
  grid.querySelector('[data-testid="data-grid-canvas"]').dispatchEvent(new KeyboardEvent("keydown", shiftSpace));
}

addEventListener("click", (event) => {
  const grid = findSelectableGrid(event);
  const scroller = event.target.closest?.(".dvn-scroller");
  if (!grid || !scroller) return;
  const bounds = scroller.getBoundingClientRect();
  const isOnCell =
    event.clientY - bounds.top > TABLE_HEADER_HEIGHT && event.clientX - bounds.left > TABLE_CHECKBOX_WIDTH;
  if (isOnCell) toggleFocusedRow(grid);
});

addEventListener(
  "keydown",
  (event) => {
    const grid = findSelectableGrid(event);
    if (grid && event.key === "Enter" && event.target.closest("canvas")) {
      event.preventDefault();
      event.stopPropagation();
      toggleFocusedRow(grid);
    }
  },
  true,
);

// Streamlit ignores a move between cells once the pointer has left the table, and a table whose selection the
// script cleared has no current cell. Undo both on the next arrow key.
let mayHaveLostCell = false;
addEventListener("pointermove", (event) => (mayHaveLostCell ||= event.isTrusted), true);
addEventListener("keydown", (event) => (mayHaveLostCell ||= event.key === "Escape"), true);
addEventListener(
  "keydown",
  async (event) => {
    const grid = event.target.closest?.("canvas")?.closest('[data-testid="stDataFrame"]');
    if (!grid || !mayHaveLostCell || !event.isTrusted || !event.key.startsWith("Arrow")) return;
    mayHaveLostCell = false;
    const scroller = grid.querySelector(".dvn-scroller");
    const bounds = scroller.getBoundingClientRect();
    const position = { clientX: bounds.left + 5, clientY: bounds.top + TABLE_HEADER_HEIGHT + 5 };
    scroller.dispatchEvent(new PointerEvent("pointermove", { ...position, pointerType: "mouse", bubbles: true }));
    if (grid.querySelector('td[aria-selected="true"]')) return;
    const cells = [...grid.querySelectorAll("tbody td")];
    const target = event.target.closest("td") ?? cells[0];
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    cells.find((cell) => cell !== target)?.focus(); // the grid ignores the cell that had the focus last
    target?.focus();
  },
  true,
);

// Sorting replaces the table's widget. Give the new one the old one's scroll offset and keyboard focus.
const RESTORE_TIMEOUT_MS = 10_000;

function restoreAfterSort(event) {
  const container = event.target.closest?.('[class*="st-key-grid-"]');
  const oldScroller = container?.querySelector(".dvn-scroller");
  if (!oldScroller) return;
  const scrollLeft = oldScroller.scrollLeft;
  const focusedCell = event.type === "keydown" ? event.target.closest("td") : null;
  const columnIndex = focusedCell?.cellIndex;
  const observer = new MutationObserver(async () => {
    const scroller = container.querySelector(".dvn-scroller");
    if (!scroller || scroller === oldScroller || !container.querySelector("tbody td")) return;
    observer.disconnect();
    scroller.scrollLeft = scrollLeft;
    if (!focusedCell) return;
    const canvas = container.querySelector('[data-testid="data-grid-canvas"]');
    canvas.focus();
    for (let step = 0; step < columnIndex; step++) {
      await new Promise(requestAnimationFrame);
      canvas.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", keyCode: 39, bubbles: true }));
    }
  });
  observer.observe(container, { childList: true, subtree: true });
  setTimeout(() => observer.disconnect(), RESTORE_TIMEOUT_MS);
}

addEventListener("click", restoreAfterSort);
addEventListener("keydown", (event) => event.ctrlKey && event.key === " " && restoreAfterSort(event), true);
