name: deployer
description: Run a deploy plan. The new version ends up live and healthy, or the old one does and the job says why.
branding:
  icon: shield
  color: green

inputs:
  plan:
    description: The plan's path.
    default: plan.yaml
  command:
    description: run, diff, validate, promote, rollback or status.
    default: run
  vars:
    description: Variables, one NAME=VALUE on each line. Pass secrets in `env`.
    default: ""
  var-files:
    description: Var files, one on each line.
    default: ""
  args:
    description: More options, split at white space, such as `--lock-wait 10m`.
    default: ""
  report:
    description: A folder for the result, diff, events, logs and HTML page.
    default: ""
  junit:
    description: A file for the result as JUnit XML.
    default: ""
  working-directory:
    description: Where the paths above start.
    default: .

outputs:
  outcome:
    description: Such as deployed, unchanged, awaiting-promotion or rolled-back.
    value: ${{ steps.deployer.outputs.outcome }}
  exit-code:
    description: 0 done, 1 failed and undone, 2 invalid, 3 refused, 4 needs attention.
    value: ${{ steps.deployer.outputs.exit-code }}
  release:
    description: The release's number, if there is one.
    value: ${{ steps.deployer.outputs.release }}
  changed:
    description: "`true` if something new was deployed or, for diff, would be."
    value: ${{ steps.deployer.outputs.changed }}
  retryable:
    description: "`true` if the same command may work later."
    value: ${{ steps.deployer.outputs.retryable }}
  reason:
    description: A stable word for what went wrong.
    value: ${{ steps.deployer.outputs.reason }}
  next:
    description: The command to run next.
    value: ${{ steps.deployer.outputs.next }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    # Each version of this action gets an environment of its own, which later steps of the job use again.
    - id: install
      name: Install deployer
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        folder="$RUNNER_TEMP/deployer-$(cksum <<< "$GITHUB_ACTION_PATH" | cut -d ' ' -f 1)"
        if [ ! -x "$folder/bin/deployer" ]; then
          bash "$GITHUB_ACTION_PATH/install.sh" "$folder"
        fi
        echo "python=$folder/bin/python" >> "$GITHUB_OUTPUT"

    # Inputs arrive through the environment, so that none is ever read as shell.
    - id: deployer
      name: deployer
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INSTALLED_PYTHON: ${{ steps.install.outputs.python }}
        INPUT_PLAN: ${{ inputs.plan }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_VARS: ${{ inputs.vars }}
        INPUT_VAR_FILES: ${{ inputs.var-files }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_REPORT: ${{ inputs.report }}
        INPUT_JUNIT: ${{ inputs.junit }}
      run: |
        words=("$INPUT_COMMAND")
        each_line() {
          while read -r line; do
            if [ -n "$line" ]; then words+=("$1=$line"); fi
          done <<< "$2"
        }
        each_line --var "$INPUT_VARS"
        each_line --var-file "$INPUT_VAR_FILES"
        each_line --report "$INPUT_REPORT"
        each_line --junit "$INPUT_JUNIT"
        set -o noglob
        for word in $INPUT_ARGS; do words+=("$word"); done
        # With exec, the signal that cancels a job reaches deployer, which then lets go of its locks.
        # With -I, neither the job's PYTHONPATH nor its files can stand in for a module.
        exec "$INSTALLED_PYTHON" -I -m deployer "${words[@]}" -- "$INPUT_PLAN"
