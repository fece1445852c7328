name: agent-replay
description: Run an AI agent and keep its failures as bundles, or gate a pull request on them.
branding:
  icon: rewind
  color: green

inputs:
  command:
    description: The command that starts the agent. It is split into words, and no shell runs it.
    required: true
  verify:
    description: Bundles or folders of them to verify, one a line. Without it, the agent is run and captured.
    default: ""
  options:
    description: More flags for `agent-replay verify` or `agent-replay run`, such as --same-answers.
    default: ""
  working-directory:
    description: Where the command runs, and what paths are relative to.
    default: .
  python:
    description: The Python that has the agent's dependencies.
    default: python
  package:
    description: What pip installs, such as a git URL. The default is this action's own copy; `none` skips it.
    default: ""
  artifact:
    description: The name of the artifact that holds the bundles or the reports. Empty for none.
    default: agent-replay-${{ github.job }}-${{ strategy.job-index }}

outputs:
  exit-code:
    description: The exit code of the agent, or of `verify`.
    value: ${{ steps.main.outputs.exit-code }}
  folder:
    description: The folder that holds the bundles, or junit.xml and summary.md.
    value: ${{ steps.main.outputs.folder }}

runs:
  using: composite
  steps:
    - name: Install agent-replay
      if: inputs.package != 'none'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_PACKAGE: ${{ inputs.package }}
      run: |
        "$INPUT_PYTHON" -m pip install --quiet --disable-pip-version-check -- "${INPUT_PACKAGE:-$GITHUB_ACTION_PATH}"

    - name: Capture or verify
      id: main
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_VERIFY: ${{ inputs.verify }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/agent-replay-XXXXXX")
        echo "folder=$folder" >> "$GITHUB_OUTPUT"
        code=0
        "$INPUT_PYTHON" -P -m otel_agent_replay.app.ci_job \
          --command="$INPUT_COMMAND" --verify="$INPUT_VERIFY" --options="$INPUT_OPTIONS" --into="$folder" || code=$?
        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        if [ -f "$folder/summary.md" ]; then
          cat "$folder/summary.md" >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$code"

    - name: Keep the bundles or reports
      if: always() && inputs.artifact != '' && steps.main.outputs.folder != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.main.outputs.folder }}
        if-no-files-found: ignore
