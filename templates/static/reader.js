// What a person is in the middle of, which no update may lose or move.

const FIELDS = "textarea, select, input:not([type=hidden], [type=submit], [type=button])";
const CONTROLS = "summary, a, button";
const kept = new Map(); // What the server no longer sends, each with the note that says so.

function isFilledIn(field) {
  if (field.options) return field.dataset.touched === "";
  if (field.matches("[type=checkbox], [type=radio]")) return field.checked !== field.defaultChecked;
  return field.value !== field.defaultValue;
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const isAtEnd = (tail) => tail.scrollHeight - tail.scrollTop - tail.clientHeight < 8;
const isOpen = (node) => !node.closest("details:not([open])");

export function isInUse(node) {
  if (node.matches("[data-tail]")) return isOpen(node) && (!isAtEnd(node) || isSelected(node));
  if (node.matches(FIELDS)) return isFilledIn(node) || node === document.activeElement;
  return false;
}

const isBusy = (part) => [part, ...part.querySelectorAll(FIELDS)].some(isInUse);

export function note(text) {
  const made = Object.assign(document.createElement("p"), { className: "notice", textContent: text });
  made.setAttribute("role", "status");
  return made;
}

// Takes the forms and logs that are in use out of a node that is about to go. True if it is one.
export function rescue(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return;
  const parts = "form, [data-tail]";
  for (const part of [node, ...node.querySelectorAll(parts)]) {
    if (!part.matches(parts) || !isBusy(part)) continue;
    const isForm = part.localName === "form";
    const gone = isForm ? "This form no longer applies. What you typed is kept." : "This step has ended.";
    const said = kept.get(part) ?? note(gone);
    kept.set(part, said);
    node.before(said);
    if (part === node) return true;
    node.before(part);
  }
}

export function followTails(root) {
  for (const tail of root.querySelectorAll("[data-tail]")) tail.scrollTop = tail.scrollHeight;
}

// Runs the change, and then puts back focus, selection and scroll wherever it has upset them.
export function undisturbed(main, change) {
  for (const [part, said] of kept) {
    if (isBusy(part) || part.contains(document.activeElement)) continue;
    for (const node of [part, said]) node.remove();
    kept.delete(part);
  }
  const focused = document.activeElement;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const selected = getSelection().toString();
  const read = new Set([...main.querySelectorAll("[data-tail]")].filter(isInUse));
  const scrolled = [...main.querySelectorAll(".scroll, pre, textarea")]
    .filter((box) => box.scrollTop || box.scrollLeft || read.has(box))
    .map((box) => [box, box.scrollLeft, box.scrollTop]);
  const anchors = anchorsIn(main, [focused, ...read]).map((node) => [node, top(node)]);
  const controls = new Set(main.querySelectorAll(CONTROLS));

  change();

  const heir = heirs(controls, main.querySelectorAll(CONTROLS));
  for (const [gone, made] of heir) {
    if (gone.localName === "summary") made.parentNode.open = gone.parentNode.open;
  }
  for (const [box, left, down] of scrolled) box.scrollTo(left, down);
  for (const tail of main.querySelectorAll("[data-tail]")) {
    if (!read.has(tail)) tail.scrollTop = tail.scrollHeight;
  }
  if (document.activeElement !== focused) (heir.get(focused) ?? focused).focus({ preventScroll: true });
  const reaches = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  if (!isCollapsed && getSelection().toString() !== selected) {
    if (reaches(anchorNode, anchorOffset) && reaches(focusNode, focusOffset)) {
      getSelection().setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
    }
  }
  const [anchor, was] = anchors.find(([node]) => node.getClientRects().length) ?? [];
  if (anchor) scrollBy({ top: top(anchor) - was, behavior: "instant" });
}

// A control whose surroundings changed beyond recognition was made anew. This finds it by its words.
function heirs(before, after) {
  const words = (node) => [node.localName, node.href, node.form?.getAttribute("action"), node.textContent].join();
  const made = Map.groupBy([...after].filter((node) => !before.has(node)), words);
  const gone = [...before].filter((node) => !node.isConnected);
  return new Map(gone.map((node) => [node, made.get(words(node))?.shift()]).filter(([, heir]) => heir));
}

const top = (node) => node.getBoundingClientRect().top;

// What should stay at its place on the screen, best first. At the top of the page, news may push.
function anchorsIn(main, inUse) {
  const heights = scrollY ? [0.3, 0.5, 0.7] : [];
  const seen = heights.map((share) => document.elementFromPoint(innerWidth / 2, innerHeight * share));
  const isInView = (node) => node.getBoundingClientRect().bottom > 0 && top(node) < innerHeight;
  const used = inUse.filter((node) => isInUse(node) && isInView(node));
  return [...used, ...seen].filter((node) => node && node !== main && main.contains(node));
}

document.addEventListener("change", ({ target }) => {
  if (target.options) target.dataset.touched = "";
});
document.addEventListener("toggle", ({ target }) => target.open && followTails(target), true);
