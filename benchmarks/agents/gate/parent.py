import json
import subprocess
import sys

from service import ask


def main():
    orders = ask("List the open invoices")
    done = subprocess.run([sys.executable, "child.py", json.dumps(orders)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError("the child failed")
    print(done.stdout)


main()
