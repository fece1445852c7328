// Signing in and out. A request needs both the cookie and the proof that is kept in localStorage.

const SESSION_KEY = `agent-replay-session ${new URL("..", document.currentScript.src).pathname}`;

function session() {
  try {
    return JSON.parse(localStorage.getItem(SESSION_KEY));
  } catch {
    return null;
  }
}

function signInScreen({ show }) {
  const field = el("input", { id: "d-token", type: "password", required: true, autocomplete: "current-password", placeholder: "arp_…" });
  const notice = el("div", { class: "d-said" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const token = field.value.trim();
      if (!/^[!-~]+$/.test(token)) throw new Error("That holds a character that no token has. Copy it again.");
      const signed = await getJson("ui/session", { method: "POST", headers: { authorization: `Bearer ${token}` }, signingIn: true });
      localStorage.setItem(SESSION_KEY, JSON.stringify(signed));
      await request("api/v1/openapi.json", { signingIn: true }).catch(() => {
        throw new Error("The browser did not keep the sign-in. Allow cookies for this address.");
      });
      render();
    } catch (error) {
      notice.replaceChildren(errorBox(error));
      field.select();
    }
  }
  show("Sign in", page(el("div", { class: "d-welcome d-sign-in" },
    el("h1", {}, "Sign in"),
    el("p", { class: "muted" }, "Use a token with the role read or admin."),
    el("form", { class: "d-card d-body", onsubmit },
      el("label", { for: field.id }, "Token"), field, notice, el("button", { class: "primary" }, "Sign in")),
    el("p", { class: "muted" }, "To make one, run this on the collector's machine:"),
    command("agent-replay token create --role read"))));
  field.focus();
}

async function signOut() {
  // If this fails, the cookie is still useless without its proof.
  await request("ui/session", { method: "DELETE" }).catch(() => null);
  localStorage.removeItem(SESSION_KEY);
  draw(signInScreen);
}
