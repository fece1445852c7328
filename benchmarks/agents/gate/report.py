from service import ask


def row(order):
    days = order.get("days", 0)
    gross = round(order["amount"] * 1.2, 2)
    state = "late" if days > 7 else "open"
    return ",".join([order["name"], str(gross), state])


def main():
    orders = ask("List the open invoices")
    with open("customers.txt") as file:
        known = file.read().split()
    lines = ["name,gross,state"]
    for order in orders:
        if order["name"] in known:
            lines.append(row(order))
    lines.append("count," + str(len(lines) - 1))
    with open("report.csv", "w") as file:
        file.write("\n".join(lines))
    print("Saved")


main()
