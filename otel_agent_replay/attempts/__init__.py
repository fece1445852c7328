"""Runs one replay of a recording, called an attempt, and reports what happened.

`target.find` loads a run, `spec.make_spec` describes the attempt, and `launch.run_attempt` carries it out.
"""
