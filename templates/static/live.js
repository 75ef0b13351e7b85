// Keeps a page up to date, for as long as its <main>, or a part of it, has data-refresh.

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

// Disables a form whose head has changed, and keeps the text in it. Otherwise a push could make
// someone approve a head that they have not read.
function disableForm(form) {
  if (stopped.has(form)) return;
  stopped.add(form);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const button of form.querySelectorAll("button, [type=submit]")) button.disabled = true;
  form.append(note("The head has changed. Read it, then reload this page."));
}

function isFrozen(node, now) {
  if (node.localName !== "form") return isInUse(node);
  const [read, sent] = [node, now].map((form) => form.querySelector(HEAD)?.value);
  if (read !== sent) disableForm(node);
  return stopped.has(node);
}

function show(page) {
  const fresh = page.querySelector("main");
  localiseTimes(fresh);
  if (fresh.isEqualNode(served)) return;
  undisturbed(main, () => {
    morph(served, fresh, { isFrozen, keep: rescue });
    for (const head of fresh.querySelectorAll(HEAD)) {
      if (!headsRead.has(head.value)) disableForm(onPage(head).form);
    }
  });
  served = fresh;
  document.title = page.title;
  document.dispatchEvent(new Event("live:updated"));
}

// Fetches the page again. An error only shows a banner, because someone may be typing in the page.
async function refresh() {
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
    // The banner below reports the failure.
  }
  if (trouble && offline.textContent !== trouble) offline.textContent = trouble;
  offline.hidden = !trouble;
}

// The pause ends early when the tab becomes visible, so that the user does not see an old verdict.
function pause(seconds) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, seconds * 1000);
  });
}

// A part that waits for work asks for a shorter pause than the page's own.
function interval() {
  return (main.querySelector("[data-refresh]") ?? main).dataset.refresh;
}

async function refreshPeriodically() {
  link((served = main.cloneNode(true)), main);
  while (interval()) {
    await pause(interval());
    if (!document.hidden) await refresh();
  }
}

localiseTimes(document);
followTails(main);
// A page with a refused form is the response to a POST. An update would lose its text and error.
const isRefusal = main.querySelector(".form-error");
if (interval() && !isRefusal) refreshPeriodically();
