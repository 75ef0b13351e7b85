// Keeps a page up to date without moving its reader: folds, focus and scroll stay as they are.

const offline = document.getElementById("offline");
const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
let served = document.querySelector("main").outerHTML;
const firstHead = document.querySelector("[data-head]")?.dataset.head;

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = local.format(new Date(time.dateTime));
  }
}

// A push must not slip another head under the button of someone who has read the earlier one.
function guardApproval(form) {
  if (!form || form.elements.head.value === firstHead) return;
  form.querySelector("button").disabled = true;
  form.querySelector(".meta").textContent = "The head has changed. Read it, then reload this page.";
}

function show(page) {
  const [old, fresh] = [document, page].map((root) => root.querySelector("main"));
  if (fresh.outerHTML === served) return;
  served = fresh.outerHTML;
  for (const fold of old.querySelectorAll("details[id]")) {
    page.getElementById(fold.id)?.toggleAttribute("open", fold.open);
  }
  const stops = (root) => [...root.querySelectorAll("a, summary, button")];
  const focused = stops(old).indexOf(document.activeElement);
  localiseTimes(fresh);
  guardApproval(fresh.querySelector("#approve"));
  old.replaceWith(fresh);
  stops(fresh)[focused]?.focus({ preventScroll: true });
  document.title = page.title;
}

async function look() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20_000) });
    if (response.status >= 500) throw new Error(response.statusText);
    show(new DOMParser().parseFromString(await response.text(), "text/html"));
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
}

// Ends early when the tab comes back into view, so that an old verdict is not what greets one.
function pause(seconds) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, seconds * 1000);
  });
}

localiseTimes(document);
for (let seconds; (seconds = document.querySelector("main").dataset.refresh); ) {
  await pause(seconds);
  if (!document.hidden) await look();
}
