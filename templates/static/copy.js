// Copy buttons. The listener is on the document, since live.js replaces the page's content.

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const [code, label] = [button.previousElementSibling, button.firstChild];
  try {
    await navigator.clipboard.writeText(code.textContent);
    label.data = "Copied";
  } catch {
    // Browsers deny clipboard access to a page that is served without TLS.
    getSelection().selectAllChildren(code);
    label.data = "Selected";
  }
  setTimeout(() => (label.data = "Copy"), 2000);
});
