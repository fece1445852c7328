const { tool } = require("otel-agent-replay");
const { ask, call } = require("./service.cjs");

const refund = tool("refund", async (payee, amount) => {
  const cents = Math.round(amount * 100);
  const receipt = await call("refunds", { payee, cents, currency: "EUR" });
  return receipt.id;
});

function label(order) {
  const note = order.note ?? "none";
  return note.toUpperCase();
}

async function main() {
  const orders = await ask("List the open invoices");
  let count = 0;
  for (const order of orders) {
    if (order.amount > 0) {
      await refund(order.name, order.amount - 2);
      count += 1;
    }
  }
  console.log("Refunded", count, orders.map(label).join("/"));
}

main();
