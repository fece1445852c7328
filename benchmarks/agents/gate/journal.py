from service import ask


def note(kind, text):
    with open("journal.txt", "a") as file:
        file.write(kind + ": " + text + "\n")


def main():
    note("start", "reminders")
    sent = 0
    for order in ask("List the open invoices"):
        days = order.get("days", 0)
        if days > 7 and order["amount"] > 100:
            note("remind", order["name"])
            sent += 1
        else:
            note("wait", str(14 - days))
    note("end", str(sent))


main()
