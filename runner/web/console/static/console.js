// Pages work without this. It keeps them current, and adds shortcuts. All markup comes from the
// server, and no data is parsed here, so large integers keep their digits.

const main = document.querySelector("main");
const offline = document.getElementById("offline");
const held = document.getElementById("held");
const signInDialog = document.getElementById("sign-in-again");

const FORM_CONTROLS = "button, input:not([type=hidden]), select, textarea";
const CONTROLS = `${FORM_CONTROLS}, a, summary`;
const WITHIN_REACH = 80; // pixels from the pointer
const UNNOTICED = 4; // pixels that a control may move
const RESTING = 3000; // milliseconds after which a pointer is no longer on its way to a link
const RESEND_AFTER = 10000;
const SIGN_IN_CHECK = 3000;

// A field named "id" or "action" hides its form's own property of that name.
const idOf = (node) => node?.getAttribute?.("id");
const actionOf = (form) => form.getAttribute("action");

async function fetchPage(url, options = {}) {
  const reply = await fetch(url, { headers: { "X-Refresh": "1" }, ...options });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { status: reply.status, headers: reply.headers, page };
}

// Updating a page in place

// Changes only what differs, so that focus, selection, scrolling and what is open all stay.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-load]") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const following = old.matches(".log") && old.scrollHeight - old.scrollTop < old.clientHeight + 8;
  updateChildren(old, fresh);
  if (following) old.scrollTop = old.scrollHeight;
}

function updateChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => idOf(child)));
  for (const child of [...old.children]) if (idOf(child) && !wanted.has(idOf(child))) child.remove();
  const known = new Map([...old.children].map((child) => [idOf(child), child]));
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = idOf(child) ? known.get(idOf(child)) : !idOf(place) && place;
    if (!match || match.nodeName !== child.nodeName) {
      old.insertBefore(child, place);
      continue;
    }
    while (place && place !== match && !idOf(place)) place = removed(place);
    if (place === match) place = place.nextSibling;
    else old.insertBefore(match, place);
    update(match, child);
  }
  while (place) place = removed(place);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function updateLiveParts(root, page) {
  for (const part of root.querySelectorAll("[data-live]")) {
    update(part, page.getElementById(idOf(part)).cloneNode(true));
  }
}

// Holding back an update that would move or change a control that someone is about to use

let pointer = null;
let touchedAt = -Infinity;

// What using the control would do.
function meaningOf(control) {
  if (control.matches("a")) return control.getAttribute("href");
  if (control.matches("summary")) return idOf(control.closest("[id]"));
  const form = control.closest("form");
  const fields = form?.querySelectorAll("[type=hidden]:not([name=proof], [name=once])") ?? [];
  const values = [...fields].map((field) => field.value);
  return JSON.stringify([form && actionOf(form), form?.dataset.confirm, values, control.name]);
}

function isWithinReach(box, reach) {
  const across = pointer.x > box.left - reach && pointer.x < box.right + reach;
  return across && pointer.y > box.top - reach && pointer.y < box.bottom + reach;
}

// Whether a pointer or a finger may be on its way to the control.
function isAimedAt(control) {
  const box = control.getBoundingClientRect();
  if (!control.checkVisibility() || box.bottom < 0 || box.top > innerHeight) return false;
  if (performance.now() - touchedAt < RESTING) return true;
  if (control.matches(FORM_CONTROLS)) {
    return Boolean(control.closest("[data-steady]") || (pointer && isWithinReach(box, WITHIN_REACH)));
  }
  return Boolean(pointer && performance.now() - pointer.at < RESTING && isWithinReach(box, 0));
}

function isTypedIn(field) {
  if (field.matches("select")) return [...field.options].some((each, place) => place && each.selected !== each.defaultSelected);
  if (field.matches("[type=checkbox]")) return field.checked !== field.defaultChecked;
  return field.matches("input, textarea") && field.value !== field.defaultValue;
}

function overlap(one, other) {
  const across = one.left < other.right && other.left < one.right;
  return across && one.top < other.bottom && other.top < one.bottom;
}

function hasMoved(before, after) {
  return Math.abs(before.left - after.left) + Math.abs(before.top - after.top) > UNNOTICED;
}

// Tries the update on an unseen copy of the page, and looks at what became of those controls.
function wouldDisturb(page) {
  const controls = [...main.querySelectorAll(CONTROLS)];
  const aimedAt = controls.map(isAimedAt);
  const inUse = controls.map((control) => control.matches(":focus-visible") || isTypedIn(control));
  if (!aimedAt.includes(true) && !inUse.includes(true)) return false;
  const copy = main.cloneNode(true);
  copy.classList.add("trial");
  main.after(copy);
  try {
    const watched = [...copy.querySelectorAll(CONTROLS)]
      .map((control, place) => ({ control, aimedAt: aimedAt[place], inUse: inUse[place] }))
      .filter((each) => each.aimedAt || each.inUse)
      .map((each) => ({ ...each, meaning: meaningOf(each.control), box: each.control.getBoundingClientRect() }));
    updateLiveParts(copy, page);
    const now = [...copy.querySelectorAll(FORM_CONTROLS)].filter((each) => each.checkVisibility());
    return watched.some(({ control, aimedAt, inUse, meaning, box }) => {
      // One that is gone does no harm, unless it was in use or a button has taken its place.
      if (!copy.contains(control)) {
        const isReplaced = now.some((other) => overlap(box, other.getBoundingClientRect()));
        return inUse || isReplaced || control.matches("a");
      }
      if (meaningOf(control) !== meaning) return true;
      return aimedAt && hasMoved(box, control.getBoundingClientRect());
    });
  } finally {
    copy.remove();
  }
}

function notePointer(event) {
  if (event.pointerType === "touch") touchedAt = performance.now();
  else pointer = { x: event.clientX, y: event.clientY, at: performance.now() };
}

document.addEventListener("pointermove", notePointer);
document.addEventListener("pointerdown", notePointer);
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

// Staying current

let isWanted = false; // the next update was asked for, and is not held back

async function refresh() {
  const { status, page } = await fetchPage(location.href);
  if (status >= 500) throw new Error(`The service answered ${status}.`);
  if (status !== 200 || page.querySelector(".sign-in")) {
    if (!hasTypedText()) location.reload();
    return;
  }
  held.hidden = isWanted || !wouldDisturb(page);
  isWanted = false;
  if (!held.hidden) return;
  updateLiveParts(main, page);
  main.dataset.refresh = page.querySelector("main").dataset.refresh ?? "";
}

async function refreshOrSaySo() {
  offline.hidden = await refresh().then(() => true, () => false);
}

async function stayCurrent() {
  while (main.dataset.refresh) {
    await new Promise((done) => setTimeout(done, main.dataset.refresh * 1000));
    if (!document.hidden) await refreshOrSaySo();
  }
}

held?.querySelector("button").addEventListener("click", () => {
  isWanted = true;
  main.focus({ preventScroll: true });
  refreshOrSaySo();
});

// Signing in again without leaving the page, so that nothing that was typed is lost

let wasDeclined = false;

function hasTypedText() {
  return [...main.querySelectorAll("form[method=post] :is(input, select, textarea)")].some(isTypedIn);
}

function askToSignIn(page) {
  signInDialog.replaceChildren(page.querySelector(".sign-in form"));
  if (!signInDialog.open) signInDialog.showModal();
  signInDialog.querySelector("[name=token]").focus();
}

// Says whether the browser is signed in. If so, every form gets the proof of that sign-in.
async function checkSignIn() {
  const { status, headers, page } = await fetchPage(signInDialog.dataset.load);
  if (status === 401 && !signInDialog.open) askToSignIn(page);
  if (status !== 204) return false;
  for (const proof of main.querySelectorAll("[name=proof]")) proof.value = headers.get("X-Proof");
  wasDeclined = false;
  signInDialog.close();
  return true;
}

async function signInAgain(form) {
  const body = new URLSearchParams(new FormData(form));
  const { status, page } = await fetchPage(actionOf(form), { method: "POST", body, redirect: "manual" });
  if (status >= 400) askToSignIn(page);
  else await checkSignIn();
}

async function watchSignIn() {
  if (document.hidden || wasDeclined || !hasTypedText()) return;
  offline.hidden = await checkSignIn().then(() => true, () => false);
}

signInDialog?.addEventListener("cancel", () => (wasDeclined = true));

// Forms

// A payload is fetched when its row is opened. If that fails, the link to it stays.
async function load(details) {
  const place = details.querySelector("[data-load]");
  if (!details.open || !place || place.querySelector("[data-part]")) return;
  const { page } = await fetchPage(place.dataset.load);
  const part = page.querySelector("[data-part], [role=alert]");
  if (part) place.replaceChildren(part);
}

async function submitInPlace(form, isSecondTry = false) {
  const output = document.getElementById(form.dataset.updates);
  if (output.ariaBusy && !isSecondTry) return;
  output.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form));
    const { status, page } = await fetchPage(actionOf(form), { method: "POST", body });
    const fresh = page.getElementById(idOf(output));
    if (!fresh && status >= 500) throw new Error(`The service answered ${status}.`);
    offline.hidden = true;
    if (!fresh && !isSecondTry && (status === 401 || status === 403)) {
      if (await checkSignIn()) await submitInPlace(form, true);
      return;
    }
    // If it was refused before it ran, that page says why.
    output.replaceChildren(...(fresh?.childNodes ?? page.querySelectorAll("[role=alert]")));
    output.scrollIntoView({ block: "nearest" });
  } catch {
    offline.hidden = false;
  } finally {
    output.ariaBusy = null;
  }
}

let sentAt = new WeakMap();

document.addEventListener("toggle", (event) => load(event.target), true);

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.closest("dialog")) {
    event.preventDefault();
    signInAgain(form).catch(() => (offline.hidden = false));
  } else if (form.dataset.updates) {
    event.preventDefault();
    submitInPlace(form);
  } else if (wasDeclined && main.contains(form) && hasTypedText()) {
    event.preventDefault();
    checkSignIn().then((isSignedIn) => isSignedIn && form.requestSubmit(event.submitter));
  } else if (form.getAttribute("method") === "post") {
    const isOnItsWay = performance.now() - sentAt.get(form) < RESEND_AFTER; // a double click
    if (isOnItsWay || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
    else sentAt.set(form, performance.now());
  }
});

// Back brings a page up as it was left, with a filter in its form that its list does not have.
addEventListener("pageshow", (event) => {
  sentAt = new WeakMap();
  if (!event.persisted) return;
  for (const filter of document.querySelectorAll("form:not([method=post])")) filter.reset();
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  // Selecting it is the sign that it was copied, and the way to copy where there is no clipboard.
  getSelection().selectAllChildren(button.previousElementSibling);
  await navigator.clipboard?.writeText(button.previousElementSibling.textContent);
});

document.addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey;
  if (event.key === "/" && !modified && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  } else if (event.key === "Enter" && modified) {
    event.target.closest("form[data-updates]")?.requestSubmit();
  } else if (event.key === "Enter" && event.target.matches("textarea.one-line") && !event.shiftKey && !event.isComposing) {
    event.preventDefault(); // it acts as an input, but keeps the lines that are pasted into it
    event.target.form.requestSubmit();
  }
});

const current = document.querySelector("nav [aria-current]");
if (current) current.parentNode.scrollLeft = current.offsetLeft - innerWidth / 3; // on a phone
for (const log of document.querySelectorAll("#logs .log")) log.scrollTop = log.scrollHeight;
for (const details of document.querySelectorAll("details[open]")) load(details);
if (signInDialog) {
  setInterval(watchSignIn, SIGN_IN_CHECK);
  addEventListener("focus", watchSignIn);
}
stayCurrent();
