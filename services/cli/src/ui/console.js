// Refreshes the page in place, so that scrolling, focus, typed text and what is unfolded all stay.

const REFRESH_MS = 3000;
const HOLD_BACK_MS = 1000;
const TIMEOUT_MS = 8000;

/** @type {WeakSet<Element>} The `details` that the reader has folded or unfolded. */
const toggled = new WeakSet();

/**
 * Keeps a button that has just appeared from taking a click that was meant for the one before it.
 * @param {HTMLFormElement} form
 */
function holdBack(form) {
  for (const button of form.querySelectorAll("button")) {
    button.disabled = true;
    setTimeout(() => button.removeAttribute("disabled"), HOLD_BACK_MS);
  }
}

/**
 * Changes a node as little as it takes to equal another.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    const isTheReaders = name === "open" && (toggled.has(old) || old.contains(document.activeElement));
    if (isTheReaders || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }

  const idOf = (/** @type {Node} */ node) => (node instanceof Element && node.getAttribute("id")) || "";
  const unused = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = unused.findIndex((it) => it.nodeName === child.nodeName && idOf(it) === idOf(child));
    const [match] = index < 0 ? [] : unused.splice(index, 1);
    if (match) morph(match, child);
    else if (child instanceof HTMLFormElement) holdBack(child);
    return match ?? child;
  });
  for (const child of unused) child.remove();
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

/** When the data of a page was last known to be right, by this browser's clock. */
const timeOf = (/** @type {Document} */ page) => Date.now() - 1000 * Number(page.getElementById("age")?.dataset.seconds);
let dataTime = timeOf(document);

/**
 * @param {string} id
 * @param {string} text
 */
function say(id, text) {
  const element = document.getElementById(id);
  if (element && element.textContent !== text) element.textContent = text;
}

function showAge() {
  const seconds = Math.round((Date.now() - dataTime) / 1000);
  say("age", `Data is ${seconds < 120 ? `${seconds}s` : `${Math.round(seconds / 60)}m`} old`);
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) return say("trouble", await response.text());
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // What was last shown is worth more than a page which says that there is no answer.
  if (response.status >= 500) {
    const cause = page.getElementById("failure")?.textContent;
    return say("trouble", page.getElementById("trouble")?.textContent || `This may be out of date: ${cause}`);
  }
  const focused = document.activeElement;
  dataTime = timeOf(page);
  document.title = page.title;
  morph(document.body, page.body);
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

async function keepRefreshing() {
  if (!document.hidden) {
    await refresh().catch(() => say("trouble", "The console does not answer, so this may be out of date."));
  }
  setTimeout(keepRefreshing, REFRESH_MS);
}

document.addEventListener("click", ({ target }) => {
  const details = target instanceof Element && target.closest("summary")?.parentElement;
  if (details) toggled.add(details);
});

// A cookie has the token by now, and it must not end up in a copied address. The cookie counts only under the base path.
const address = new URL(location.href);
const base = document.querySelector(".home")?.getAttribute("href") ?? "";
if (!address.pathname.startsWith(base)) address.pathname = base + address.pathname.replace(/\/$/, "");
address.searchParams.delete("token");
address.searchParams.delete("done");
history.replaceState(null, "", address);

setInterval(showAge, 1000);
setTimeout(keepRefreshing, REFRESH_MS);
