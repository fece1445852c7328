"""A Node agent's run keeps only the variables that it used, and no answer to a secret prompt."""

UNUSED = {"BILLING_HMAC": "never-read-1", "PAYROLL_TOKEN": "never-read-2"}


def test_a_copied_environment_a_dotenv_file_and_a_typed_password(project, packages):
    project.write(".env", "LATE=7\nLEDGER_DSN=never-read-3\n")
    project.write(
        "agent.mjs",
        """
        import { execSync } from "node:child_process";
        import { readFileSync } from "node:fs";
        import { createInterface } from "node:readline/promises";
        import { z } from "zod";
        for (const line of readFileSync(".env", "utf8").trim().split("\\n")) process.env[line.split("=")[0]] = line.split("=")[1];
        const copy = { ...process.env };
        const parsed = z.object({ SIZE: z.coerce.number() }).passthrough().parse(process.env);
        const terminal = createInterface({ input: process.stdin });
        const typed = await terminal.question("Password: ");
        terminal.close();
        execSync("true", { env: { ...process.env } });
        const body = `${copy["GREE" + "TING"]} ${typed}`;
        await fetch(`${process.env.SERVICE_URL}/data/tides`, { method: "POST", body });
        console.log(copy.MODE, parsed.SIZE, Object.keys(copy).filter((name) => name.startsWith("TEAM_")), process.env["LA" + "TE"]);
        """,
    )
    used = {"MODE": "1", "SIZE": "2", "TEAM_A": "a", "GREETING": "good day"}
    run = project.record("node", "agent.mjs", env=UNUSED | used, stdin="qz!\n")
    assert run["stdout"] == "1 2 [ 'TEAM_A' ] 7\n"
    project.cli("export", "last", "--format", "otlp", "-o", "run.json")
    assert [each for each in ("never-read", "qz!", *UNUSED) if each in project.read("run.json")] == []
    (project.dir / ".env").unlink()
    project.reproduces(run, env={"TEAM_NEW": "new"})
