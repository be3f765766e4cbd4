name: Rukh
description: Test ROCm programs on virtual AMD GPUs, on a Linux runner that has none.

inputs:
  gpu:
    description: The cards, such as mi210, gfx1100 or mi300x:4. Later steps get them as RUKH_GPU.
    default: mi300x
  run:
    description: A Bash script to run on those cards. Without one, the action only sets Rukh up.
  check:
    description: The kernel checks for that script, such as all. A finding fails the step.
  wheel:
    description: The path of a wheel of Rukh, to install in place of building the action's checkout.
  python:
    description: >-
      A Python to install Rukh into, for tests that import it or use its pytest plugin.
      By default python3 makes an environment for Rukh alone.
  cache:
    description: Whether to keep compiled kernels from one run to the next, true or false.
    default: "true"

# Inputs reach the scripts only through `env`, so no shell reads them as part of a script.
runs:
  using: composite
  steps:
    - name: Install Rukh
      id: install
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
        PYTHON: ${{ inputs.python }}
      run: |
        if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          echo "::error::Rukh needs Python 3.11 or later. Run actions/setup-python first."
          exit 1
        fi
        # An absolute path, so that pip cannot take it for the name of a package on an index.
        package=$(realpath --canonicalize-existing -- "${WHEEL:-$GITHUB_ACTION_PATH}")
        folder=$(mktemp --directory "$RUNNER_TEMP/rukh.XXXXXX")
        python=$PYTHON
        if [[ -z $python ]]; then
          python3 -m venv "$folder/venv"
          python=$folder/venv/bin/python
        fi
        "$python" -m pip install --quiet --disable-pip-version-check "$package"

        # Only `rukh` goes on PATH, so the job's own `python` and `pip` stay what they were.
        python=$("$python" -c 'import sys; print(sys.executable)')
        mkdir "$folder/bin"
        printf '#!/usr/bin/env bash\nexec %q -P -m rukh "$@"\n' "$python" > "$folder/bin/rukh"
        chmod +x "$folder/bin/rukh"
        echo "$folder/bin" >> "$GITHUB_PATH"

        source=$("$python" -P -c 'import rukh; print(*rukh.__path__)')
        digest=$(find "$source" -name '*.py' -print0 | sort -z | xargs -0 cat | sha256sum)
        echo "source=${digest:0:16}" >> "$GITHUB_OUTPUT"

    - name: Choose the cards
      id: choose
      shell: bash
      env:
        GPU: ${{ inputs.gpu }}
        CACHE: ${{ inputs.cache }}
        CHECK: ${{ inputs.check }}
        SCRIPT: ${{ inputs.run }}
        MATRIX: ${{ toJSON(matrix) }}
      run: |
        if [[ $CACHE != true && $CACHE != false ]]; then
          echo "::error::Rukh's input 'cache' must be true or false."
          exit 1
        fi
        if [[ -n $CHECK && -z $SCRIPT ]]; then
          echo "::error::Rukh's input 'check' needs 'run'. In later steps, use rukh run --check."
          exit 1
        fi
        gpu=${GPU//[[:space:]]/}
        rukh info --gpu="$gpu"
        echo "RUKH_GPU=$gpu" >> "$GITHUB_ENV"

        if [[ $CACHE == true ]]; then
          echo "RUKH_CACHE_DIR=$HOME/.cache/rukh" >> "$GITHUB_ENV"
          echo "RUKH_CACHE_MIB=${RUKH_CACHE_MIB:-256}" >> "$GITHUB_ENV"
          job=$(printf '%s\0' "$GITHUB_WORKFLOW" "$GITHUB_JOB" "$MATRIX" "$gpu" | sha256sum)
          echo "job=${job:0:16}" >> "$GITHUB_OUTPUT"
        fi

    # Rukh keys each entry by the kernel, the processor and its own source, so none can be stale.
    # This key only finds the entries that are of use: the latest from this Rukh and this job.
    # GitHub never rewrites a cache, so each run saves under a new key, as its job ends.
    - name: Restore compiled kernels
      if: inputs.cache == 'true'
      uses: actions/cache@v5
      with:
        path: ~/.cache/rukh
        key: rukh-${{ steps.install.outputs.source }}-${{ steps.choose.outputs.job }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: rukh-${{ steps.install.outputs.source }}-${{ steps.choose.outputs.job }}-

    - name: Run on the virtual GPUs
      if: inputs.run != ''
      shell: bash
      env:
        ACTION_CHECK: ${{ inputs.check }}
        ACTION_SCRIPT: ${{ inputs.run }}
      run: rukh run ${ACTION_CHECK:+"--check=$ACTION_CHECK"} -- bash -e -o pipefail -c -- "$ACTION_SCRIPT"
