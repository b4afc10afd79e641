// The buttons over an outcome, with which the labeller marks its wrong cells.
"use strict";

const MAX_CLICKS = 3;
const CURSOR_MOVES = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
};

const clamp = (value, max) => Math.min(Math.max(value, 0), max);

const cellGrid = {
  element: getElement("cells"),
  rowCount: 0,
  columnCount: 0,
  cursorIndex: 0, // the keyboard cursor, which is the only cell in the tab order

  get markedIndices() {
    const cells = [...this.element.children];
    return [...cells.keys()].filter((index) => cells[index].ariaPressed === "true");
  },

  // `onToggle` gets the index of a cell that is clicked.
  loadPair({ grid, grid_top: gridTop, clickable }, onToggle) {
    [this.rowCount, this.columnCount] = grid;
    const createCell = (_, index) => {
      const [row, column] = this.getPosition(index);
      const ariaLabel = `Row ${row + 1}, column ${column + 1}`;
      const onclick = ({ currentTarget: cell, detail: clickCount }) => {
        if (clickCount) cell.blur(); // Space would toggle it with no visible cursor
        if (clickCount < 2) onToggle(index);
      };
      return createElement("button", { ariaLabel, ariaPressed: "false", tabIndex: -1, onclick });
    };
    const { style } = this.element;
    style.gridTemplate = `repeat(${this.rowCount}, 1fr) / repeat(${this.columnCount}, 1fr)`;
    style.top = `${100 * gridTop}%`;
    const cellCount = this.rowCount * this.columnCount;
    this.element.replaceChildren(...Array.from({ length: cellCount }, createCell));
    getElement(`${clickable}-canvas`).after(this.element);
    const middleRow = Math.floor(this.rowCount / 2);
    this.cursorIndex = middleRow * this.columnCount + Math.floor(this.columnCount / 2);
    this.element.children[this.cursorIndex].tabIndex = 0;
  },

  getPosition(index) {
    return [Math.floor(index / this.columnCount), index % this.columnCount];
  },

  toggleCell(index) {
    const cell = this.element.children[index];
    const isMarked = cell.ariaPressed === "true";
    cell.ariaPressed = String(!isMarked && this.markedIndices.length < MAX_CLICKS);
  },

  moveCursor(rowOffset, columnOffset) {
    const cells = this.element.children;
    const [row, column] = this.getPosition(this.cursorIndex);
    cells[this.cursorIndex].tabIndex = -1;
    this.cursorIndex =
      clamp(row + rowOffset, this.rowCount - 1) * this.columnCount +
      clamp(column + columnOffset, this.columnCount - 1);
    cells[this.cursorIndex].tabIndex = 0;
    cells[this.cursorIndex].focus({ focusVisible: true });
  },
};
