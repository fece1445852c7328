const fs = require("node:fs");
const { ask, call } = require("./service.cjs");

function row(order) {
  const note = order.note ?? "none";
  const gross = Math.round(order.amount * 1.2);
  return [order.name, gross, note.trim()].join(",");
}

async function main() {
  const orders = await ask("List the open invoices");
  const lines = [];
  for (const order of orders) {
    if (order.amount > 10) {
      lines.push(row(order));
    }
  }
  fs.writeFileSync("digest.csv", lines.join("\n"));
  fs.appendFileSync("journal.txt", "rows: " + lines.length + "\n");
  console.log("Skipped", orders.length - lines.length);
  await call("digests", { rows: lines.length, version: 2 });
}

main();
