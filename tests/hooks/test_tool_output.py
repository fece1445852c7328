"""What an answered tool prints reaches stdout as it did."""


def test_bytes_overtake_the_text_that_they_overtook_in_the_recording(project):
    run = project.round_trip(
        """
        import sys
        from otel_agent_replay import tool

        @tool
        def announce():
            print("flushed", flush=True)

        @tool
        def ask():
            print("held by the tool")
            sys.stdout.buffer.write("première\\n".encode())  # as prompt_toolkit and click write
            sys.stdout.flush()
            sys.stdout.buffer.write(b"after the flush\\n")

        sys.stdout.reconfigure(write_through=False, line_buffering=False, encoding="utf-8")
        announce()
        print("held by the agent")
        ask()
        """
    )
    assert run["stdout"] == "flushed\npremière\nheld by the agent\nheld by the tool\nafter the flush\n"
