// Requests to the server. They are serialized, and each is retried until the server responds.
"use strict";

const HTTP_FORBIDDEN = 403;
const HTTP_INSUFFICIENT_STORAGE = 507;
const RETRY_DELAY_MS = 1000;
const REQUEST_TIMEOUT_MS = 10000;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const makeRandomId = () => Math.random().toString(36).slice(2, 6);

// A browser may deny storage to a page that is embedded in a notebook.
function openStorage(name) {
  try {
    return window[name];
  } catch {
    return {};
  }
}

const tabStorage = openStorage("sessionStorage");
const browserStorage = openStorage("localStorage");

// A reload keeps the session id, and a duplicated tab gets a new one.
const sessionId = tabStorage.page ?? makeRandomId() + makeRandomId();
delete tabStorage.page;
addEventListener("pagehide", () => {
  tabStorage.page = sessionId;
});

// The state that survives a reload. Its key has the token, since another run may reuse the port.
// `outbox` holds the answer and undo requests that the server has not acknowledged, and
// `undoStack` the query id and labeller of each label from this page.
const saved = JSON.parse(tabStorage[location.search] ?? '{"outbox": [], "undoStack": []}');

function saveState() {
  tabStorage[location.search] = JSON.stringify(saved);
}

function fetchWithTimeout(path, options = {}) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  return fetch(path + location.search, { ...options, signal });
}

async function fetchImages({ id, frames }) {
  const fetchImage = async (name) => {
    const response = await fetchWithTimeout(`pictures/${id}/${name}`);
    return [name, await createImageBitmap(await response.blob())];
  };
  return Object.fromEntries(await Promise.all(Object.keys(frames).map(fetchImage)));
}

class Connection {
  isDisconnected = false;
  storageError = ""; // why the server cannot store a label
  #requestChain = Promise.resolve();

  // `getFields` returns the fields of every request, `onStatus` gets each successful response,
  // and `onChange` is called after each failed attempt and each change of the outbox.
  constructor(handlers) {
    Object.assign(this, handlers);
  }

  // Resolves to whether the server accepted the request.
  sendRequest(path, body = {}) {
    this.#requestChain = this.#requestChain.then(() => this.#sendUntilAnswered(path, body));
    return this.#requestChain;
  }

  // Like `sendRequest`, but the request stays in the outbox until it is acknowledged.
  async sendDurableRequest(path, body) {
    const request = { path, body };
    saved.outbox.push(request);
    saveState();
    this.onChange();
    const isAccepted = await this.sendRequest(path, body);
    saved.outbox.splice(saved.outbox.indexOf(request), 1);
    saveState();
    this.onChange();
    return isAccepted;
  }

  resendOutbox() {
    for (const { path, body } of saved.outbox.splice(0)) this.sendDurableRequest(path, body);
  }

  async #sendUntilAnswered(path, body) {
    while (true) {
      try {
        const response = await fetchWithTimeout(path, {
          method: "POST",
          headers: { "Content-Type": "application/json" },
          body: JSON.stringify({ page: sessionId, ...this.getFields(), ...body }),
        });
        const { ok, status } = response;
        this.isDisconnected = status === HTTP_FORBIDDEN || status >= 500;
        this.storageError = status === HTTP_INSUFFICIENT_STORAGE ? await response.text() : "";
        if (ok) await this.onStatus(await response.json());
        if (!this.isDisconnected) return ok;
      } catch {
        this.isDisconnected = true;
      }
      this.onChange();
      await sleep(RETRY_DELAY_MS);
    }
  }
}
