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
    - name: Keep memprof-lite between runs
      if: steps.find.outputs.key != ''
      uses: actions/cache@v6
      with:
        key: ${{ steps.find.outputs.key }}
        path: ${{ runner.temp }}/memprof-wheel
    - name: Install memprof-lite
      if: steps.find.outputs.key != ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/install"'
    - name: Profile and compare
      id: gate
      shell: bash
      env:
        GATE_COMMAND: ${{ inputs.command }}
        GATE_BASELINE: ${{ inputs.baseline }}
        GATE_LIMITS: ${{ inputs.limits }}
        GATE_UPDATE: ${{ inputs.update-baseline }}
      run: '"$GITHUB_ACTION_PATH/action/gate"'
