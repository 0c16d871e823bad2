// Pages work without this. It keeps them current, and adds shortcuts. All markup comes from the
// server, and no data is parsed here, so large integers keep their digits.

const main = document.querySelector("main");
const offline = document.getElementById("offline");

async function fetchPage(url, options = {}) {
  const reply = await fetch(url, { headers: { "X-Refresh": "1" }, ...options });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { status: reply.status, page };
}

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
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const known = new Map([...old.children].map((child) => [child.id, child]));
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? known.get(child.id) : !place?.id && place;
    if (!match || match.nodeName !== child.nodeName) {
      old.insertBefore(child, place);
      continue;
    }
    while (place && place !== match && !place.id) place = removed(place);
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

async function refresh() {
  const { status, page } = await fetchPage(location.href);
  if (status >= 500) throw new Error(`The service answered ${status}.`);
  if (status !== 200 || page.querySelector(".sign-in")) return location.reload();
  for (const part of main.querySelectorAll("[data-live]")) {
    update(part, page.getElementById(part.id));
  }
  main.dataset.refresh = page.querySelector("main").dataset.refresh ?? "";
}

async function stayCurrent() {
  while (main.dataset.refresh) {
    await new Promise((done) => setTimeout(done, main.dataset.refresh * 1000));
    if (document.hidden) continue;
    offline.hidden = await refresh().then(() => true, () => false);
  }
}

// A payload is fetched when its row is opened. If that fails, the link to it stays.
async function load(details) {
  const place = details.querySelector("[data-load]");
  if (!details.open || !place || place.querySelector("[data-part]")) return;
  const { page } = await fetchPage(place.dataset.load);
  const part = page.querySelector("[data-part], [role=alert]");
  if (part) place.replaceChildren(part);
}

async function submitInPlace(form) {
  const output = document.getElementById(form.dataset.updates);
  if (output.ariaBusy) return;
  output.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form));
    const { status, page } = await fetchPage(form.action, { method: "POST", body });
    const fresh = page.getElementById(output.id);
    if (!fresh && status >= 500) throw new Error(`The service answered ${status}.`);
    if (!fresh) return form.submit(); // it was refused before it ran, and that page says why
    output.replaceChildren(...fresh.childNodes);
    output.scrollIntoView({ block: "nearest" });
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  } finally {
    output.ariaBusy = null;
  }
}

document.addEventListener("toggle", (event) => load(event.target), true);

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) {
    event.preventDefault();
  } else if (form.dataset.updates) {
    event.preventDefault();
    submitInPlace(form);
  }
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
  }
});

const current = document.querySelector("nav [aria-current]");
if (current) current.parentNode.scrollLeft = current.offsetLeft - innerWidth / 3; // on a phone
for (const log of document.querySelectorAll("#logs .log")) log.scrollTop = log.scrollHeight;
for (const details of document.querySelectorAll("details[open]")) load(details);
stayCurrent();
