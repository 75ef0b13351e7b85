// Protects the user's state from live updates: typed text, focus, selection and scroll position.

const FIELDS = "textarea, select, input:not([type=hidden], [type=submit], [type=button])";
const CONTROLS = "summary, a, button";
const rescued = new Map(); // Maps each rescued form or log to the notice shown above it.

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

// Moves the forms and logs that are in use out of a node that is about to be removed.
// Returns true if the node itself is in use and must stay.
export function rescue(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return;
  const parts = "form, [data-tail]";
  for (const part of [node, ...node.querySelectorAll(parts)]) {
    if (!part.matches(parts) || !isBusy(part)) continue;
    const isForm = part.localName === "form";
    const text = isForm ? "This form no longer applies. What you typed is kept." : "This step has ended.";
    const notice = rescued.get(part) ?? note(text);
    rescued.set(part, notice);
    node.before(notice);
    if (part === node) return true;
    node.before(part);
  }
}

export function followTails(root) {
  for (const tail of root.querySelectorAll("[data-tail]")) tail.scrollTop = tail.scrollHeight;
}

// Runs the change, and then puts back focus, selection and scroll if the change disturbed them.
export function undisturbed(main, change) {
  for (const [part, notice] of rescued) {
    if (isBusy(part) || part.contains(document.activeElement)) continue;
    for (const node of [part, notice]) node.remove();
    rescued.delete(part);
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

  const replacement = replacements(controls, main.querySelectorAll(CONTROLS));
  for (const [removed, made] of replacement) {
    if (removed.localName === "summary") made.parentNode.open = removed.parentNode.open;
  }
  for (const [box, left, down] of scrolled) box.scrollTo(left, down);
  for (const tail of main.querySelectorAll("[data-tail]")) {
    if (!read.has(tail)) tail.scrollTop = tail.scrollHeight;
  }
  if (document.activeElement !== focused) (replacement.get(focused) ?? focused).focus({ preventScroll: true });
  const reaches = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  if (!isCollapsed && getSelection().toString() !== selected) {
    if (reaches(anchorNode, anchorOffset) && reaches(focusNode, focusOffset)) {
      getSelection().setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
    }
  }
  const [anchor, was] = anchors.find(([node]) => node.getClientRects().length) ?? [];
  if (anchor) scrollBy({ top: top(anchor) - was, behavior: "instant" });
}

// A control is recreated if its surroundings changed too much to be matched. This maps each removed
// control to its replacement, which has the same text and target.
function replacements(before, after) {
  const words = (node) => [node.localName, node.href, node.form?.getAttribute("action"), node.textContent].join();
  const made = Map.groupBy([...after].filter((node) => !before.has(node)), words);
  const removed = [...before].filter((node) => !node.isConnected);
  return new Map(removed.map((node) => [node, made.get(words(node))?.shift()]).filter(([, replacement]) => replacement));
}

const top = (node) => node.getBoundingClientRect().top;

// Lists the nodes that should keep their position on the screen, best first. At the top of the
// page only nodes in use count, so that new content can push the rest down.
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
