// Patches the page with the differences between two versions that the server sent. Unchanged nodes
// stay in place, so they keep whatever the user or another script has done to them.

const shown = new WeakMap(); // Maps a node that the server sent to its node on the page.
const OWNED = new Set(["open", "checked", "selected"]);

export const onPage = (sent) => shown.get(sent);

export function link(sent, node) {
  shown.set(sent, node);
  sent.childNodes.forEach((child, index) => link(child, node.childNodes[index]));
}

// A node is left unchanged if `isFrozen(node, now)` is true. A node that is no longer in the server's
// version is removed, unless `keep(node)` is true.
export function morph(before, after, { isFrozen, keep }) {
  const keyed = Map.groupBy(before.querySelectorAll("[id], [data-key], form"), keyOf);
  const dropped = [];
  const placed = new Set();

  function patch(was, now, parent, previous) {
    const node = was ? shown.get(was) : document.importNode(now, false);
    shown.set(now, node);
    placed.add(node);
    // Place the node first, so that children that move into it never leave the document.
    if (parent) place(parent, node, previous);
    if (now.nodeType !== Node.ELEMENT_NODE) {
      if (was && was.data !== now.data) edit(node, now.data);
    } else if (was && isFrozen(node, now)) {
      now.replaceChildren(...was.childNodes); // The next patch must start from the content shown.
    } else {
      if (was) patchAttributes(node, was, now);
      patchChildren(node, was, now);
    }
    return node;
  }

  function patchChildren(parent, was, now) {
    const old = [...(was?.childNodes ?? [])];
    const matches = match(old, [...now.children], keyed);
    let [previous, follower] = [null, old[0]];
    for (const child of [...now.childNodes]) {
      const isText = child.nodeType !== Node.ELEMENT_NODE;
      const same = isText ? follower?.nodeType === child.nodeType && follower : matches.get(child);
      follower = same && same.parentNode === was ? same.nextSibling : null;
      previous = patch(same, child, parent, previous);
    }
    for (const child of old) dropped.push(shown.get(child));
  }

  patch(before, after);
  for (const node of dropped.filter((node) => !placed.has(node))) {
    if (!keep(node)) node.remove();
  }
}

// A form is identified by its id, action and hidden fields. live.js checks its head separately.
function keyOf(element) {
  if (element.localName !== "form") return element.id || element.dataset.key;
  const hidden = element.querySelectorAll("[type=hidden]:not([name=csrf], [name=head])");
  const about = [...hidden].map((input) => [input.name, input.value]);
  return JSON.stringify([element.getAttribute("id"), element.getAttribute("action"), about]);
}

const kind = (element) => `${element.localName} ${element.getAttribute("name") ?? ""}`;

function landmark(element) {
  const marks = "[id], [data-key], form, a[href], summary";
  const mark = element.matches(marks) ? element : element.querySelector(marks);
  return mark && (keyOf(mark) || mark.getAttribute("href") || mark.textContent.replace(/\d/g, ""));
}

// Ways to match elements that have no key, strictest first. The loosest never matches <details>.
const LIKENESSES = [
  (element) => element.outerHTML,
  (element) => landmark(element) && `${kind(element)} ${landmark(element)}`,
  (element) => element.localName !== "details" && `${kind(element)} ${element.classList[0]}`,
];

function match(old, fresh, keyed) {
  const matches = new Map();
  for (const element of fresh.filter(keyOf)) {
    const same = keyed.get(keyOf(element))?.shift();
    if (same?.localName === element.localName) matches.set(element, same);
  }
  let free = old.filter((node) => node.nodeType === Node.ELEMENT_NODE && !keyOf(node));
  for (const likeness of LIKENESSES) {
    const alike = Map.groupBy(free, likeness);
    for (const element of fresh.filter((element) => !keyOf(element) && !matches.has(element))) {
      const look = likeness(element);
      const same = look && alike.get(look)?.shift();
      if (same) matches.set(element, same);
    }
    const taken = new Set(matches.values());
    free = free.filter((element) => !taken.has(element));
  }
  return matches;
}

function patchAttributes(node, was, now) {
  for (const name of new Set([...was.getAttributeNames(), ...now.getAttributeNames()])) {
    const value = now.getAttribute(name);
    if (OWNED.has(name) || value === was.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

// Replaces only the part of a text that differs, so that a selection in the rest survives.
function edit(text, data) {
  const most = Math.min(text.length, data.length);
  let [start, end] = [0, 0];
  while (start < most && text.data[start] === data[start]) start++;
  while (end < most - start && text.data.at(-1 - end) === data.at(-1 - end)) end++;
  text.replaceData(start, text.length - start - end, data.slice(start, data.length - end));
}

function place(parent, node, previous) {
  const next = previous ? previous.nextSibling : parent.firstChild;
  if (node === next) return;
  const follows = !previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
  if (node.parentNode !== parent || !follows) parent.insertBefore(node, next);
}
