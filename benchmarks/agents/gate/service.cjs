// The agents' client for the model and the shop. It is never mutated, so every request stays on loopback.
async function call(path, body) {
  const post = { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return (await fetch(`${process.env.SERVICE_URL}/${path}`, body === undefined ? {} : post)).json();
}

async function ask(question) {
  const body = { model: "gpt-4o-mini", messages: [{ role: "user", content: question }] };
  return JSON.parse((await call("v1/chat/completions", body)).choices[0].message.content);
}

module.exports = { ask, call };
