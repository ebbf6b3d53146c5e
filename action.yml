name: memprof memory gate
description: Profile GPU memory on a runner with no GPU, and fail if it has grown past a baseline.
inputs:
  command:
    description: memprof's arguments, as `exec --gpu l4 -- python serve.py` or `run --model phi3 --gpu t4`.
    required: true
  baseline:
    description: The profile to compare with, as a path in the repository.
    default: ci/memory.json
  limits:
    description: Flags for `memprof compare`, as `--max-growth 2% --budget 20GiB`.
    default: ""
  update-baseline:
    description: With `true`, the new profile is committed as the baseline and pushed.
    default: "false"
outputs:
  profile:
    description: The path of the new profile.
    value: ${{ steps.gate.outputs.profile }}
runs:
  using: composite
  steps:
    - name: Look for memprof
      id: find
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/install" find'
    - name: Restore memprof-lite
      id: restore
      if: steps.find.outputs.key != ''
      uses: actions/cache/restore@v6
      with:
        key: ${{ steps.find.outputs.key }}
        path: ${{ runner.temp }}/memprof-wheel
    - name: Install micromamba, which supplies the compiler
      if: steps.find.outputs.lacks-conda == 'true' && steps.restore.outputs.cache-hit != 'true'
      uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - name: Install memprof-lite
      if: steps.find.outputs.key != ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/install"'
    # Now, since a job that fails its gate saves no cache as it ends.
    - name: Keep memprof-lite for later runs
      if: steps.find.outputs.key != '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        key: ${{ steps.find.outputs.key }}
        path: ${{ runner.temp }}/memprof-wheel
    - name: Profile and compare
      id: gate
      shell: bash
      env:
        GATE_COMMAND: ${{ inputs.command }}
        GATE_BASELINE: ${{ inputs.baseline }}
        GATE_LIMITS: ${{ inputs.limits }}
        GATE_UPDATE: ${{ inputs.update-baseline }}
      run: '"$GITHUB_ACTION_PATH/action/gate"'
