// Keeps a page up to date, for as long as its <main> has data-refresh.

import { link, morph, onPage } from "./morph.js";
import { followTails, isInUse, note, rescue, undisturbed } from "./reader.js";

const HEAD = "input[type=hidden][name=head]";
const main = document.querySelector("main");
const offline = document.getElementById("offline");
const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const headsRead = new Set(
  [...main.querySelectorAll(`[data-head], ${HEAD}`)].map((node) => node.dataset.head ?? node.value),
);
const stopped = new WeakSet();
let served, etag;

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    time.textContent = local.format(new Date(time.dateTime));
  }
}

// A push must not slip another head under the button of someone who has read the earlier one.
// The form stays as it was read, with its text, and can no longer be sent.
function stop(form) {
  if (stopped.has(form)) return;
  stopped.add(form);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const button of form.querySelectorAll("button, [type=submit]")) button.disabled = true;
  form.append(note("The head has changed. Read it, then reload this page."));
}

function holds(node, now) {
  if (node.localName !== "form") return isInUse(node);
  const [read, sent] = [node, now].map((form) => form.querySelector(HEAD)?.value);
  if (read !== sent) stop(node);
  return stopped.has(node);
}

function show(page) {
  const fresh = page.querySelector("main");
  localiseTimes(fresh);
  if (fresh.isEqualNode(served)) return;
  undisturbed(main, () => {
    morph(served, fresh, { holds, spares: rescue });
    for (const head of fresh.querySelectorAll(HEAD)) {
      if (!headsRead.has(head.value)) stop(onPage(head).form);
    }
  });
  served = fresh;
  document.title = page.title;
  document.dispatchEvent(new Event("live:updated"));
}

// An error never replaces the page, on which someone may be writing.
async function look() {
  let trouble = "stackqual is not answering, so this page may be out of date.";
  try {
    const headers = etag ? { "If-None-Match": etag } : {};
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(20_000) });
    if (response.ok) {
      show(new DOMParser().parseFromString(await response.text(), "text/html"));
      etag = response.headers.get("ETag");
    }
    if (response.ok || response.status === 304) trouble = null;
    else if (response.status < 500) trouble = "This page is out of date. Reload it, or sign in again.";
  } catch {
    // The banner says so.
  }
  if (trouble && offline.textContent !== trouble) offline.textContent = trouble;
  offline.hidden = !trouble;
}

// Ends early when the tab comes back into view, so that an old verdict is not what greets one.
function pause(seconds) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, seconds * 1000);
  });
}

async function keepUp() {
  link((served = main.cloneNode(true)), main);
  while (main.dataset.refresh) {
    await pause(main.dataset.refresh);
    if (!document.hidden) await look();
  }
}

localiseTimes(document);
followTails(main);
// A refused form came as the answer to a POST, and no GET would give its text and its error again.
const isRefusal = main.querySelector(".form-error");
if (main.dataset.refresh && !isRefusal) keepUp();
