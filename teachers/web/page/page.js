// The page leases two pairs, so it can display the next one before the server responds.
"use strict";

const LEFT_KEYS = ["1", "ArrowLeft"];
const RIGHT_KEYS = ["2", "ArrowRight"];
const SHORTCUTS = {
  left: LEFT_KEYS,
  only_left: LEFT_KEYS,
  right: RIGHT_KEYS,
  only_right: RIGHT_KEYS,
  equal: ["E", "ArrowUp"],
  both: ["B", "ArrowUp"],
  neither: ["N"],
  skip: ["S", "ArrowDown"],
  all: ["A", "Enter"],
  more: ["M"],
};
const CELL_LEGEND = "Click a cell, or move with the arrow keys and press Space. Escape goes back.";
const SIDES = ["left", "right"];
const IMAGE_CACHE_SIZE = 8;
const MIN_DISPLAY_MS = 400; // earlier input was meant for the previous question, and is ignored
const POLL_INTERVAL_MS = 150;
const RENEWAL_INTERVAL_MS = 1000;

const imageCache = new Map(); // query id -> its sprite sheets, by name
let leasedPairs = []; // in display order
let currentPair = null; // stays until this page answers it, or the server withdraws it
let pairStartTime = 0;
let questionStartTime = 0;
let activeFollowUp = null;
let serverStatus = null;
let undoError = "";

browserStorage.labeller ??= `guest-${makeRandomId()}`;
let labeller = browserStorage.labeller;
getElement("name").value = labeller;

const connection = new Connection({
  getFields: () => ({ labeller, shown: currentPair?.id }),
  onStatus: applyStatus,
  onChange: renderPage,
});

function findUnsentIds(path) {
  return saved.outbox.filter((request) => request.path === path).map(({ body }) => body.id);
}

async function applyStatus(status) {
  for (const pair of status.pairs) {
    if (!imageCache.has(pair.id)) imageCache.set(pair.id, await fetchImages(pair));
  }
  leasedPairs = status.pairs.map((pair) => ({ ...pair, images: imageCache.get(pair.id) }));
  for (const id of [...imageCache.keys()].slice(0, -IMAGE_CACHE_SIZE)) imageCache.delete(id);
  if (status.attempt && status.attempt.id !== episodePlayer.episode?.id) {
    episodePlayer.episode = { ...status.attempt, images: await fetchImages(status.attempt) };
  }
  if (!serverStatus) getElement("tiles").append(...status.tiles.map(createTileItem));
  serverStatus = status;
  saved.undoStack = saved.undoStack.filter(({ id }) => id > status.last_final_id);
  if (status.ended || status.withdrawn_id === currentPair?.id) showPair(null);
  renderPage();
}

function showPair(pair) {
  currentPair = pair;
  activeFollowUp = null;
  pairStartTime = questionStartTime = performance.now();
  pairPlayer.loadPair(pair);
}

function showFollowUp(followUp) {
  activeFollowUp = followUp;
  questionStartTime = performance.now();
  if (followUp === "where") cellGrid.loadPair(currentPair, toggleCell);
  renderPage();
}

function acceptsInput() {
  return Boolean(currentPair) && performance.now() - questionStartTime >= MIN_DISPLAY_MS;
}

function getChoices() {
  return serverStatus?.choices[activeFollowUp ?? serverStatus.query_type] ?? {};
}

function createTileItem([name, png]) {
  const image = createElement("img", { src: `data:image/png;base64,${png}`, alt: "" });
  return createElement("li", {}, image, name);
}

function createChoiceButton(choice) {
  const onclick = ({ currentTarget: button, detail: clickCount }) => {
    if (clickCount) button.blur(); // Enter would activate a focused button again
    selectChoice(choice);
  };
  const shortcut = createElement("kbd", {}, SHORTCUTS[choice][0]);
  const button = createElement("button", { onclick }, shortcut, " ", createElement("span"));
  button.dataset.choice = choice;
  return button;
}

function formatDuration(seconds) {
  if (seconds < 2) return "a moment";
  if (seconds < 90) return `about ${Math.round(seconds)} seconds`;
  return `about ${Math.round(seconds / 60)} minutes`;
}

// Returns an empty string if nothing is wrong.
function formatError() {
  if (connection.storageError) {
    return `Answers cannot be saved, and wait on this page. The run says: ${connection.storageError}`;
  }
  if (!connection.isDisconnected || serverStatus?.ended) return undoError;
  const unsentCount = findUnsentIds("answer").length;
  const unsentText = unsentCount ? ` Unsent answers: ${unsentCount}, kept until it is back.` : "";
  const resultFile = serverStatus?.result_file ?? "its folder";
  return `The run is not answering.${unsentText} If it has ended, its result is in ${resultFile}.`;
}

function formatNotice() {
  if (!serverStatus) return "";
  const { status_text: statusText, wait, undo_seconds: undoSeconds } = serverStatus;
  if (serverStatus.ended) return `This result is saved in ${serverStatus.result_file}.`;
  if (currentPair) return statusText;
  if (saved.outbox.length) return "Sending…";
  if (undoSeconds && canUndo()) {
    return `Your answers become final in ${Math.ceil(undoSeconds)} s. Until then you can undo.`;
  }
  const waitText = wait === null ? "" : ` in ${formatDuration(wait)}`;
  if (serverStatus.remaining_labels === 0 && !serverStatus.finished) {
    const resultText = waitText ? ` ${statusText} The result comes${waitText}.` : "";
    return `That was the last pair. Thank you!${resultText}`;
  }
  if (serverStatus.render_seconds !== null) {
    return `Drawing the next pair, which takes ${formatDuration(serverStatus.render_seconds)}…`;
  }
  const nextPairText = waitText ? `The next pair comes${waitText}.` : "Waiting for the next pair…";
  return `${statusText} ${nextPairText}`;
}

function renderPage() {
  const unsentIds = findUnsentIds("answer");
  const isPaused = serverStatus?.ended || findUnsentIds("undo").length;
  const readyPairs = isPaused ? [] : leasedPairs.filter((pair) => !unsentIds.includes(pair.id));
  if (!currentPair && readyPairs.length) showPair(readyPairs[0]);
  getElement("pair").dataset.readyCount = readyPairs.length;
  renderNotice();
  if (!serverStatus) return;
  renderProgress();
  renderPair();
  renderRunStatus();
  renderControls();
}

function renderNotice() {
  const error = formatError();
  const failureCount = serverStatus?.render_failure_count;
  const failureText = failureCount
    ? ` ${failureCount} pairs could not be drawn and were left out.`
    : "";
  setText("notice", error || formatNotice() + failureText);
  getElement("notice").classList.toggle("error", Boolean(error));
}

function renderProgress() {
  const { given: labelCount, remaining_labels: remainingCount, people_agreed } = serverStatus;
  setText("label-count", labelCount);
  setText("remaining-count", remainingCount ?? "–");
  setText("agreement", `${Math.round(100 * people_agreed)}%`);
  getElement("agreement").parentNode.hidden = people_agreed === null;
  setText("progress-text", serverStatus.progress_text);
  getElement("progress-text").hidden = serverStatus.ended || !serverStatus.progress_text;
  const totalCount = Math.max(labelCount + remainingCount, 1);
  getElement("progress").value = remainingCount === null ? 0 : labelCount / totalCount;
  getElement("finish").hidden = !serverStatus.may_finish;
}

function renderPair() {
  const isMarkingCells = activeFollowUp === "where";
  getElement("pair").hidden = !currentPair;
  getElement("pair").dataset.id = currentPair?.id ?? "";
  setText("caption", currentPair?.caption ?? "");
  getElement("start-side").hidden = !currentPair?.images.start;
  for (const [index, side] of SIDES.entries()) {
    const figure = getElement(`${side}-side`);
    figure.hidden = isMarkingCells && currentPair.clickable !== side;
    figure.firstElementChild.textContent = `${serverStatus.side_title} ${index + 1}`;
  }
  cellGrid.element.hidden = !isMarkingCells;
  setText("legend", isMarkingCells ? CELL_LEGEND : (currentPair?.legend ?? ""));
}

function renderRunStatus() {
  const { ended } = serverStatus;
  const question = serverStatus.follow_up_questions[activeFollowUp] ?? serverStatus.question;
  setText("question", ended ? "Done. Thank you!" : question);
  setText("description", serverStatus.description);
  setText("run-result", serverStatus.status_text);
  getElement("run-result").hidden = !ended;
  const episodeFigure = getElement("episode");
  episodeFigure.hidden = !episodePlayer.episode;
  episodeFigure.classList.toggle("thumbnail", Boolean(currentPair));
  episodeFigure.firstElementChild.textContent = `The agent’s ${ended ? "final" : "latest"} attempt`;
}

function renderControls() {
  getElement("undo").disabled = !activeFollowUp && !canUndo();
  getElement("undo").lastElementChild.textContent = activeFollowUp ? "Back" : "Undo";
  getElement("undo").parentNode.hidden = serverStatus.ended;

  const container = getElement("choices");
  const choices = getChoices();
  const choiceNames = Object.keys(choices);
  if (container.dataset.choiceNames !== choiceNames.join()) {
    container.dataset.choiceNames = choiceNames.join();
    container.replaceChildren(...choiceNames.map(createChoiceButton));
  }
  const lacksCells = activeFollowUp === "where" && !cellGrid.markedIndices.length;
  for (const button of container.children) {
    const { choice } = button.dataset;
    const text = lacksCells && choice === "more" ? "Can’t say where" : choices[choice];
    if (button.lastChild.textContent !== text) button.lastChild.textContent = text;
    button.disabled = !currentPair || (lacksCells && choice === "all");
  }
}

function toggleCell(index) {
  if (acceptsInput()) cellGrid.toggleCell(index);
  renderControls();
}

function selectChoice(choice) {
  if (!acceptsInput()) return;
  undoError = "";
  if (activeFollowUp === "closer") {
    submitLabel({ choice: "neither", closer: choice });
  } else if (activeFollowUp === "where") {
    const cells = cellGrid.markedIndices;
    if (cells.length) submitLabel({ choice: "neither", cells, complete: choice === "all" });
    else if (choice === "more") submitLabel({ choice: "neither" });
  } else if (choice === "neither" && currentPair.follow_up !== "none") {
    showFollowUp(currentPair.follow_up);
  } else {
    submitLabel({ choice });
  }
}

function submitLabel(label) {
  const { id } = currentPair;
  const seconds = (performance.now() - pairStartTime) / 1000;
  leasedPairs = leasedPairs.filter((pair) => pair.id !== id);
  saved.undoStack.push({ id, labeller });
  showPair(null);
  connection.sendDurableRequest("answer", { id, labeller, seconds, ...label });
}

// Returns the label that an undo would remove: the last from this page, or else from this name.
function getUndoableLabel() {
  const storedId = findUnsentIds("undo").length ? null : serverStatus?.undoable_id;
  return saved.undoStack.at(-1) ?? (storedId ? { id: storedId, labeller } : null);
}

function canUndo() {
  return getUndoableLabel() !== null;
}

async function undoLabel() {
  if (activeFollowUp) return showFollowUp(null);
  const label = getUndoableLabel();
  let isFinal = Boolean(serverStatus?.last_final_id) && !findUnsentIds("undo").length;
  if (label) {
    saved.undoStack.pop();
    showPair(null);
    isFinal = !(await connection.sendDurableRequest("undo", label));
  }
  undoError = isFinal ? "That answer is final: the run has moved on." : "";
  renderPage();
}

function getKeyHandlers() {
  const handlers = { U: undoLabel };
  if (pairPlayer.frameCount > 1) {
    handlers[" "] = () => pairPlayer.togglePause();
    handlers.R = () => pairPlayer.playFromFrame(0);
  }
  for (const choice of Object.keys(getChoices())) {
    for (const shortcut of SHORTCUTS[choice]) handlers[shortcut] = () => selectChoice(choice);
  }
  if (activeFollowUp) handlers.Escape = () => showFollowUp(null);
  if (activeFollowUp === "where") {
    for (const [key, offsets] of Object.entries(CURSOR_MOVES)) {
      handlers[key] = () => cellGrid.moveCursor(...offsets);
    }
    handlers[" "] = () => {
      cellGrid.moveCursor(0, 0);
      toggleCell(cellGrid.cursorIndex);
    };
  }
  return handlers;
}

function handleKeyDown(event) {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target === getElement("name")) return;
  if (target === getElement("frame-slider") && event.key.startsWith("Arrow")) return;
  if (target.tagName === "BUTTON" && event.key === "Enter") return;
  const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const handlers = getKeyHandlers();
  if (!Object.hasOwn(handlers, key)) return;
  event.preventDefault();
  if (key === " ") target.blur?.(); // keyup would activate a focused button
  const movesCursor = activeFollowUp === "where" && key in CURSOR_MOVES;
  if (!event.repeat || movesCursor) handlers[key](); // auto-repeat must not submit more labels
}

function changeName({ target: input }) {
  if (!saved.undoStack.length && canUndo()) saved.undoStack.push(getUndoableLabel());
  saveState();
  labeller = input.value.trim() || labeller;
  input.value = browserStorage.labeller = labeller;
  input.blur();
}

async function pollServer() {
  let lastRenewalTime = -Infinity;
  while (true) {
    const hasNextPair = leasedPairs.some((pair) => pair.id !== currentPair?.id);
    const needsPairs = !hasNextPair && !serverStatus?.ended;
    if (needsPairs || performance.now() - lastRenewalTime >= RENEWAL_INTERVAL_MS) {
      await connection.sendRequest("lease");
      lastRenewalTime = performance.now();
    }
    await sleep(POLL_INTERVAL_MS);
  }
}

addEventListener("keydown", handleKeyDown);
for (const [index, side] of SIDES.entries()) {
  getElement(`${side}-canvas`).addEventListener("click", () => {
    if (pairPlayer.frameCount > 1) pairPlayer.togglePause();
    else if (activeFollowUp !== "where") selectChoice(Object.keys(getChoices())[index]);
  });
}
getElement("undo").addEventListener("click", ({ currentTarget: button, detail: clickCount }) => {
  if (clickCount) button.blur();
  if (clickCount < 2) undoLabel();
});
getElement("finish").addEventListener("click", () => {
  const question = "Finish now? A few last questions may follow, which test the repair.";
  if (confirm(question)) connection.sendRequest("finish");
});
getElement("name").addEventListener("change", changeName);
addEventListener("beforeunload", (event) => {
  if (saved.outbox.length) event.preventDefault();
});
connection.resendOutbox();
pollServer();
