"""Redaction's time on hostile text, as the text grows eightfold. Exits 1 unless it is linear."""

import sys
import time
import timeit

from measuring import heading, report

from otel_agent_replay.redact import Redactor

KEY = "sk-proj-" + "Zq7" * 12
UNITS = (
    *("token:", "token=", "key", "password='", 'password=\\"', 'secret="""', "?key=", "cookie: a"),
    *("token=a.", "secret:a_", "eyJ-", "eyJaaaaaaaaa.", "sk-", "Bearer ", "://a:", "@://a:b"),
    *('"', "\\", "[", '{"token":', "data: ", "'\\", "pwd=a{n}b1234 ", "secret ", "{{}}\n", "token=$"),
    *(
        "<password>",
        "<password><![CDATA[</",
        '<a "password" </',
        '{"name":"pin","value":',
        "('pin',",
        "curl ",
        "Basic ",
    ),
    *('{"pin":1{n}234}', '"pin" a=1 b{n}=2 ', '{"name":"pin",' + '"te_xt":"a",'),
    "-----BEGIN " + "PRIVATE KEY-----",
)


def seconds_for_each(unit, count):
    text = "".join(unit.replace("{n}", str(number)) for number in range(count))

    def redact():
        for prefix in ("", f'["{KEY}", "'):
            Redactor().text(prefix + text)
            Redactor().source(prefix + text)

    return min(timeit.repeat(redact, timer=time.process_time, number=1, repeat=3)) / count


heading()
growth = {unit: seconds_for_each(unit, 16_000) / seconds_for_each(unit, 2_000) for unit in UNITS}
worst = max(growth, key=growth.get)
sys.exit(report(f"time for each character at 8x the length, on {worst!r}", growth[worst], target=2))
