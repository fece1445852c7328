// Signing in and out. A request needs both the cookie and the proof that is kept in localStorage.

const SESSION_KEY = `agent-replay-session ${new URL("..", document.currentScript.src).pathname}`;

const CONFIRM_MILLISECONDS = 5000;
const LEAVING_MILLISECONDS = 2000;
// `id` is the sign-in under which this page has shown something, "" if none was needed, and null until then.
const signedIn = { id: null, isNeeded: false, ending: new AbortController() };

function session() {
  try {
    return JSON.parse(localStorage.getItem(SESSION_KEY));
  } catch {
    return null;
  }
}

/** Returns what tells the stored sign-in from any other, or "" if there is none. */
function signInId() {
  return session()?.proof?.slice(0, 8) ?? "";
}

/** Clears the page as soon as its sign-in ends: in another tab, by its age, or with its token. */
function watchSignIn() {
  function check() {
    if (signedIn.id && (signedIn.id !== signInId() || session().ends < Date.now())) onRefused(signedIn.id);
    else if (signedIn.id) confirmSignIn();
  }
  addEventListener("storage", ({ key }) => [SESSION_KEY, null].includes(key) && check());
  document.addEventListener("visibilitychange", () => document.hidden || check());
  setInterval(check, CONFIRM_MILLISECONDS);
  // A page in the back-forward cache hears no events, so it goes in empty and is loaded again.
  addEventListener("pagehide", () => signedIn.id && document.body.replaceChildren());
  addEventListener("pageshow", ({ persisted }) => persisted && signedIn.id && location.reload());
}

/** Asks the collector whether this page may read. `request` acts on a refusal. */
function confirmSignIn() {
  return request("ui/session").catch(() => null);
}

/** Marks the current history entry as this sign-in's. If it is an earlier one's, its address is dropped. */
function claimHistoryEntry() {
  if (history.state?.signIn && history.state.signIn !== signInId()) history.replaceState(null, "", address(""));
  if (signedIn.id) history.replaceState({ ...history.state, signIn: signedIn.id }, "");
}

/** Ends the sign-in `id`, which no longer works. A link that was only just opened keeps its address. */
function onRefused(id) {
  if (id && id === signInId()) localStorage.removeItem(SESSION_KEY);
  signedIn.isNeeded = true;
  if (signedIn.id !== null || history.state?.signIn) clearPage();
  else render();
}

/** Drops all that the page has shown or asked for, and its history. It loads afresh once `pending` is done. */
async function clearPage(pending) {
  if (signedIn.ending.signal.aborted) return;
  signedIn.ending.abort();
  frame.leaving.abort();
  document.body.replaceChildren();
  document.title = "agent-replay";
  history.replaceState(null, "", address(""));
  const briefly = (promise) => Promise.race([promise, new Promise((done) => setTimeout(done, LEAVING_MILLISECONDS))]).catch(() => null);
  // Entries cannot be deleted, but a new one replaces all that follow the current one. `claimHistoryEntry`
  // deals with those that this misses.
  const first = window.navigation?.entries().find((entry) => entry.sameDocument);
  if (first && navigation.entries().length > 1) {
    await briefly(navigation.traverseTo(first.key).finished);
    history.replaceState(null, "", address(""));
    history.pushState(null, "", address(""));
  }
  await briefly(pending);
  location.reload();
}

async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("That holds a character that no token has. Copy it again.");
  const signed = await getJson("ui/session", { method: "POST", headers: { authorization: `Bearer ${token}` }, signingIn: true });
  localStorage.setItem(SESSION_KEY, JSON.stringify({ ...signed, ends: Date.now() + signed.seconds * 1000 }));
  await request("api/v1/openapi.json", { signingIn: true }).catch(() => {
    throw new Error("The browser did not keep the sign-in. Allow cookies for this address.");
  });
  signedIn.isNeeded = false;
}

/** Signs in with the secret in the link that `serve` printed, if this is that link, and drops it from the address. */
async function signInFromLink() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return;
  history.replaceState(null, "", currentAddress());
  await signIn(token).catch(() => null); // the sign-in screen follows
}

function signInScreen({ show }) {
  const field = el("input", { id: "d-token", type: "password", required: true, autocomplete: "current-password", placeholder: "arp_…" });
  const notice = el("div", { class: "d-said" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(field.value.trim());
      render();
    } catch (error) {
      notice.replaceChildren(errorBox(error));
      field.select();
    }
  }
  show("Sign in", page(el("div", { class: "d-welcome d-sign-in" },
    el("h1", {}, "Sign in"),
    el("p", { class: "muted" }, "Use a token with the role read or admin. If the collector has none, open the link that it printed."),
    el("form", { class: "d-card d-body", onsubmit },
      el("label", { for: field.id }, "Token"), field, notice, el("button", { class: "primary" }, "Sign in")),
    el("p", { class: "muted" }, "To make one, run this on the collector's machine:"),
    command("agent-replay token create --role read"))));
  field.focus();
}

function signOut() {
  // If this fails, the cookie is still useless without its proof.
  const headers = { "agent-replay-proof": session()?.proof ?? "" };
  const ended = fetch(address("ui/session"), { method: "DELETE", headers, keepalive: true }).catch(() => null);
  localStorage.removeItem(SESSION_KEY);
  clearPage(ended);
}
