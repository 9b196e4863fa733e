// Keeps the page current from the server's stream, and says so when it cannot.
"use strict";

// The server sends twice a second. After this long without a message, the page is not live.
const SILENCE = 4000;
const RETRY = 1000;

const root = document.documentElement;
let source;
let opened = 0;
let heard = Date.now();
let title = document.title;

// The styles take the page for stale without this class.
root.classList.add("script", "live");
root.classList.toggle("clipboard", Boolean(navigator.clipboard));

function connect() {
  source?.close();
  // A browser has six connections for all tabs of a server, so a hidden tab gives its own back.
  if (document.hidden) return;
  opened = Date.now();
  source = new EventSource(root.dataset.live + location.search);
  source.onmessage = (message) => update(JSON.parse(message.data));
  source.onerror = () => source.close();
}

function update(page) {
  if (page.version !== root.dataset.version) return location.reload();
  const focused = document.activeElement;
  document.querySelectorAll(".part").forEach((part, at) => {
    if (page.parts[at] === null) return;
    const fresh = document.createElement("template");
    fresh.innerHTML = page.parts[at];
    patchChildren(part, fresh.content);
  });
  // An element that has moved has lost the focus.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  heard = Date.now();
  title = page.title;
  watch();
}

// Changes only what differs, so that focus, selection, typed text and open details stay.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old === document.activeElement && old.matches("input, select")) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const key = (node) => `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(key(node))) spare.set(key(node), []);
    spare.get(key(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(key(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

function watch() {
  // Without the sign, a clock that is set back would keep a dead page live.
  const silence = Math.abs(Date.now() - heard);
  root.classList.toggle("live", silence < SILENCE);
  const state = document.hidden ? "Paused" : silence < SILENCE ? "" : "Not live";
  const wanted = state ? `${state} · fencegate` : title;
  if (document.title !== wanted) document.title = wanted;
  const seconds = Math.round(silence / 1000);
  const age = seconds < 120 ? `${seconds}s` : `${Math.floor(seconds / 60)}m`;
  document.getElementById("offline-why").textContent =
    `Its server has sent nothing for ${age}. Check that fencegate ui runs, and that you are still logged in.`;
  // A stream that has only gone quiet may be dead without knowing it.
  const isClosed = !source || source.readyState === EventSource.CLOSED;
  const patience = isClosed ? RETRY : silence > SILENCE ? 3 * SILENCE : Infinity;
  if (Math.abs(Date.now() - opened) >= patience) connect();
}

// Puts a form's fields into the URL, and shows the result without loading the page anew.
function filter(form, changed) {
  const fields = [...new FormData(form)].filter(
    // A group is a value of the label that was chosen before.
    ([name, value]) => value && !(name === "group" && changed === "by"),
  );
  const query = new URLSearchParams(fields).toString();
  history.replaceState(null, "", location.pathname + (query && `?${query}`) + location.hash);
  connect();
}

let typing;
document.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => filter(target.form, target.name), 150);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  filter(event.target);
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("q");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});

let toasting;
document.addEventListener("click", async ({ target }) => {
  const command = target.closest(".copy")?.previousElementSibling;
  if (!command) return;
  const toast = document.getElementById("toast");
  toast.textContent = await navigator.clipboard.writeText(command.textContent).then(
    () => "Copied",
    () => "The browser does not let this page copy",
  );
  clearTimeout(toasting);
  toasting = setTimeout(() => (toast.textContent = ""), 2000);
});

document.addEventListener("DOMContentLoaded", () => {
  document.addEventListener("visibilitychange", () => {
    connect();
    watch();
  });
  setInterval(watch, 500);
  watch();
});
