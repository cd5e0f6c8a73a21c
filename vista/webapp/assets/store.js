// The page's one state: the archive's state, and the pending corrections applied over it. Components only read it.
// A pending correction stays in localStorage, which all tabs share, until the archive's log contains it.
const POLL_INTERVAL_MS = 1000;

const generateId = () => [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** Return `action(window[storageName])`, or false if storage is full or unavailable, as in a notebook's sandboxed frame. */
function accessStorage(action, storageName = "localStorage") {
  try {
    return action(window[storageName]) ?? true;
  } catch {
    return false;
  }
}

const { reconnectKey } = data;

/** Move the page to the URL of the restarted server that announced `nonce`. See `derive_token`. */
async function updateToken(nonce) {
  const encoder = new TextEncoder();
  const key = await crypto.subtle.importKey("raw", encoder.encode(reconnectKey), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const digest = new Uint8Array(await crypto.subtle.sign("HMAC", key, encoder.encode(nonce)), 0, 16);
  const path = `/${Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("")}/`;
  if (path !== location.pathname) history.replaceState(null, "", path);
}

/** GET `url`, or POST `body` to it, and return the decoded JSON response. */
async function fetchJson(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options);
  if (response.ok) return response.json();
  const { error, nonce } = await response.json().catch(() => ({}));
  if (nonce) await updateToken(nonce);
  throw new Error(error ?? response.statusText, { cause: response.status });
}

class Store {
  keyPrefix = `vista:${data.archiveId}:`;
  archiveState = data.state;
  pending = []; // Stored entries: the correction (`statement`), face references for its `people`, and whether it was `saved` to a file.
  rowsByCorrectionId = new Map();
  unpersistedIds = new Set(); // Corrections that localStorage rejected.
  redoStack = [];
  // The outcome of the last synchronization. `isPublished` is null until the first reply.
  server = { connectionError: "", saveError: "", publishError: "", isPublished: null };
  connectionCount = 0;
  rejectedCount = 0; // Sent corrections that the archive could not apply, since the user's last action.
  isSynchronizing = false;

  /** `onChange` is called with "layout", "people" or "status", the widest part of the state that changed. */
  constructor(onChange) {
    this.onChange = onChange;
    this.loadStoredEntries();
    this.replayPending();
    this.restoreClient();
    addEventListener("storage", () => this.refreshFromStorage());
    document.addEventListener("visibilitychange", () => {
      if (!document.hidden) this.synchronize();
    });
  }

  /** Keep this tab's identity across a reload. It is stored only while the page is unloaded, so a duplicated tab gets its own. */
  restoreClient() {
    const key = `vista-client:${data.archiveId}`;
    const stored = accessStorage((storage) => JSON.parse(storage.getItem(key)), "sessionStorage");
    // Undo also reverts earlier visits: what was logged before the server started or, in a file, what was pending on opening.
    this.client = stored.id ? stored : {
      id: generateId(),
      inheritedSequenceNumber: data.initialSequenceNumber ?? 0,
      inheritedIds: isServed ? [] : this.pending.map((entry) => entry.statement.id),
    };
    addEventListener("pageshow", () => accessStorage((storage) => storage.removeItem(key), "sessionStorage"));
    addEventListener("pagehide", () => accessStorage((storage) => storage.setItem(key, JSON.stringify(this.client)), "sessionStorage"));
  }

  /** Merge the entries that any tab stored into `pending`, and return whether that changed it. */
  loadStoredEntries() {
    const previous = JSON.stringify(this.pending.map(({ statement, saved }) => [statement.id, saved]));
    const keys = accessStorage((storage) => Object.keys(storage).filter((key) => key.startsWith(this.keyPrefix))) || [];
    const stored = keys.map((key) => accessStorage((storage) => JSON.parse(storage[key]))).filter((entry) => entry.statement);
    const entriesById = new Map([...this.pending, ...stored].map((entry) => [entry.statement.id, entry]));
    this.pending = [...entriesById.values()].sort(({ statement: a }, { statement: b }) => a.time - b.time || (a.id < b.id ? -1 : 1));
    this.removePending(this.archiveState.correctionIds);
    return previous !== JSON.stringify(this.pending.map(({ statement, saved }) => [statement.id, saved]));
  }

  /** Adopt the changes of other tabs of the file. Served tabs receive each other's changes from the server instead. */
  refreshFromStorage() {
    if (isServed || !this.loadStoredEntries()) return;
    this.replayPending();
    this.onChange("people");
  }

  removePending(correctionIds) {
    const removedIds = new Set(correctionIds).intersection(new Set(this.pending.map((entry) => entry.statement.id)));
    for (const id of removedIds) accessStorage((storage) => storage.removeItem(this.keyPrefix + id));
    this.pending = this.pending.filter((entry) => !removedIds.has(entry.statement.id));
  }

  replayPending() {
    this.undoneIds = new Set();
    this.activeCorrections = [];
    for (const { statement: correction } of this.pending.toReversed()) {
      if (this.undoneIds.has(correction.id)) continue;
      if (correction.kind === "undone") this.undoneIds.add(correction.statement);
      else this.activeCorrections.unshift(correction);
    }
    this.people = new People(this.archiveState);
    for (const correction of this.activeCorrections) this.people.applyCorrection(correction, this.resolveRows(correction));
  }

  resolveRows({ id, faces = [] }) {
    if (!this.rowsByCorrectionId.has(id) && faces.length) {
      this.rowsByReference ??= new Map(chronologicalRows.map((row) => [getFaceReference(row).join(), row]));
      this.rowsByCorrectionId.set(id, faces.map((reference) => this.rowsByReference.get(reference.join())).filter((row) => row !== undefined));
    }
    return this.rowsByCorrectionId.get(id) ?? [];
  }

  /** Return face references, from each of their videos, that identify `personId` in another copy of the archive. */
  getFaceReferences(personId) {
    const personIds = decodeTypedArray(this.archiveState.personIds);
    const allRows = chronologicalRows.filter((row) => personIds[row] === personId);
    const retainedRows = allRows.filter((row) => this.people.personIds[row] === personId);
    const rowsByVideo = [...Map.groupBy(retainedRows.length ? retainedRows : allRows, getVideo).values()];
    const countPerVideo = Math.min(8, Math.ceil(64 / rowsByVideo.length));
    const getPriority = (row) => (fragments.predictedId[row] === personId) * 1e9 + fragments.weight[row];
    return rowsByVideo.flatMap((rows) => rows.sort((a, b) => getPriority(b) - getPriority(a)).slice(0, countPerVideo)).map(getFaceReference);
  }

  /** Add `corrections` as one action, which one Undo reverts. A null person creates a new one; `rows` are converted to `faces`. */
  dispatch(...corrections) {
    this.redoStack = [];
    this.appendAction(corrections);
    this.commitChange();
  }

  /** Store `corrections` as pending, and return their IDs. */
  appendAction(corrections) {
    const actionId = generateId();
    const startTime = Math.max(Date.now(), this.archiveState.lastTimestamp + 1, (this.pending.at(-1)?.statement.time ?? 0) + 1);
    return corrections.map(({ rows, ...fields }, index) => {
      const id = `${actionId}-${index}`;
      const references = {};
      const toPersonKey = (personId) => {
        const personKey = personId === null ? id : this.people.getStableKey(personId);
        if (typeof personKey === "number" && personKey > 0) references[personKey] = this.getFaceReferences(personKey);
        return personKey;
      };
      for (const field of ["person", "other"]) if (field in fields) fields[field] = toPersonKey(fields[field]);
      fields.people &&= fields.people.map(toPersonKey);
      if (rows) {
        this.rowsByCorrectionId.set(id, rows);
        fields.faces = rows.map(getFaceReference);
      }
      const correction = { ...fields, id, time: startTime + index, page: this.client.id, seen: this.archiveState.sequenceNumber };
      this.pending.push({ statement: correction, people: references, saved: false });
      this.persistEntry(this.pending.at(-1));
      return id;
    });
  }

  commitChange() {
    this.rejectedCount = 0;
    this.replayPending();
    this.synchronize();
    this.onChange("people");
  }

  persistEntry(entry) {
    const { id } = entry.statement;
    if (accessStorage((storage) => storage.setItem(this.keyPrefix + id, JSON.stringify(entry)))) this.unpersistedIds.delete(id);
    else this.unpersistedIds.add(id);
  }

  /** The `ids` and `kind` of the latest active action of this tab or of an earlier visit. */
  get undoTarget() {
    const { id: clientId, inheritedIds, inheritedSequenceNumber } = this.client;
    const pendingActions = Map.groupBy(this.activeCorrections.filter(({ id, page }) => page === clientId || inheritedIds.includes(id)), ({ id }) => id.replace(/-\d+$/, ""));
    const corrections = [...pendingActions.values()].at(-1);
    if (corrections) return { ids: corrections.map(({ id }) => id), kind: corrections.at(-1).kind };
    return this.archiveState.actions.findLast((action) => (
      (action.clientId === clientId || action.sequenceNumber <= inheritedSequenceNumber) && !action.ids.every((id) => this.undoneIds.has(id))));
  }

  undo() {
    const { undoTarget } = this;
    if (!undoTarget) return;
    this.redoStack.push(this.appendAction(undoTarget.ids.map((id) => ({ kind: "undone", statement: id }))));
    this.commitChange();
  }

  redo() {
    if (!this.redoStack.length) return;
    this.appendAction(this.redoStack.pop().map((id) => ({ kind: "undone", statement: id })));
    this.commitChange();
  }

  get hasDownloadedChanges() {
    return this.pending.some(({ saved }) => saved);
  }

  get hasUnsavedChanges() {
    return this.pending.some(({ saved }) => !saved) && (isServed || this.activeCorrections.length > 0 || this.hasDownloadedChanges);
  }

  /** Why corrections cannot be saved now, or "". */
  get saveError() {
    return this.server.connectionError || this.server.saveError;
  }

  /** Identifies the state for which the server answers queries. It is null while the server cannot answer for this page's state. */
  get queryKey() {
    return isServed && !this.pending.length && !this.server.connectionError ? `${this.archiveState.revision} ${this.connectionCount}` : null;
  }

  /** Return the server's reply to `path` for the current revision, or null if the request failed or the state has changed. */
  async query(path, body) {
    const { queryKey } = this;
    try {
      const reply = await fetchJson(`${path}?revision=${this.archiveState.revision}`, body);
      return this.queryKey === queryKey ? reply : null;
    } catch {
      this.hasFailedQuery = true;
      return null;
    }
  }

  buildDocument() {
    const people = Object.assign({}, ...this.pending.map((entry) => entry.people));
    return { vista_corrections: data.formatVersion, archive: data.archiveId, people, statements: this.pending.map((entry) => entry.statement) };
  }

  /** Mark the pending corrections as saved, and return them as the text of a corrections file. */
  exportPending() {
    this.refreshFromStorage();
    for (const entry of this.pending) this.persistEntry(Object.assign(entry, { saved: true }));
    this.onChange("status");
    return JSON.stringify(this.buildDocument());
  }

  /** Send the pending corrections, adopt the server's state, and schedule the next call. One request is in flight at most. */
  async synchronize() {
    if (!isServed || this.isSynchronizing) return;
    this.isSynchronizing = true;
    clearTimeout(this.pollTimer);
    const sentIds = this.pending.map((entry) => entry.statement.id);
    const body = { layoutId: data.layoutId, revision: this.archiveState.revision, document: sentIds.length ? this.buildDocument() : null };
    // A status of 403 or 404 means that another server, or a restarted one, now has this port.
    const reply = await fetchJson("sync", body).catch((error) => (
      { connectionError: [undefined, 403, 404].includes(error.cause) ? "vista review is not running" : error.message }));
    this.isSynchronizing = false;
    const hasUnsent = this.pending.some((entry) => !sentIds.includes(entry.statement.id));
    this.pollTimer = setTimeout(() => this.synchronize(), hasUnsent ? 0 : POLL_INTERVAL_MS);
    this.applyReply(reply, sentIds);
  }

  applyReply({ data: pageData, state = pageData?.state, connectionError = "", saveError = "", publishError = "", isPublished = null }, sentIds) {
    if (pageData && pageData.archiveId !== data.archiveId) return location.reload();
    const previous = { server: JSON.stringify(this.server), queryKey: this.queryKey, saveError: this.saveError };
    if (this.server.connectionError || this.hasFailedQuery) this.connectionCount++; // Makes the components repeat their queries.
    this.hasFailedQuery = false;
    this.server = { connectionError, saveError, publishError, isPublished };
    if (pageData) {
      loadLayout(pageData);
      this.rowsByCorrectionId.clear();
      this.rowsByReference = null;
    }
    this.archiveState = state ?? this.archiveState;
    const acknowledgedIds = this.saveError ? [] : sentIds;
    if (state || acknowledgedIds.length) {
      this.rejectedCount += new Set(acknowledgedIds).difference(new Set(this.archiveState.correctionIds)).size;
      this.removePending([...this.archiveState.correctionIds, ...acknowledgedIds]);
      this.replayPending();
    }
    if (pageData) this.onChange("layout");
    else if (state || acknowledgedIds.length || previous.queryKey !== this.queryKey || previous.saveError !== this.saveError) this.onChange("people");
    else if (previous.server !== JSON.stringify(this.server)) this.onChange("status");
  }
}
