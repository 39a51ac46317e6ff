#!/usr/bin/env bash
# Builds gpu-arch and the example for real, and tries them with a real conda. It needs no GPU.
#
#   recipe/rehearse.sh FOLDER [STEP...]
#
# The steps, which by default all run in this order: own, filter, example, false_claim, cudnn.
# The others need what `own` leaves in FOLDER. conda, conda-build and rattler-build must be on PATH,
# on x86-64 Linux. It downloads about 1.5 GB from conda-forge.
set -euo pipefail
recipes=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: rehearse.sh FOLDER [STEP...]}"
cd "$1"
shift
channels=(-c "file://$PWD/own" -c conda-forge)
unset "${!GPU_ARCH_@}" "${!CONDA_OVERRIDE_@}"
export GPU_ARCH_CONFIG=/dev/null GPU_ARCH_CACHE=$PWD/cache

# expect STATUS PATTERN COMMAND...: the command must exit so, and print a line that matches.
expect() {
  local status=0
  "${@:3}" > last.log 2>&1 || status=$?
  if [ "$status" != "$1" ] || ! grep -E -m 1 -- "$2" last.log; then
    tail -n 40 last.log
    echo "FAILED: wanted exit $1 and /$2/, and got exit $status from: ${*:3}" >&2
    exit 1
  fi
}

# on GPU MODE ARGUMENT...: `conda create` on a machine with that GPU, or with `none`.
on() {
  local machine=(CONDA_OVERRIDE_CUDA=)
  [ "$1" = none ] || machine=(GPU_ARCH_OVERRIDE="$1" GPU_ARCH_DRIVER=13.2)
  rm -rf env
  env "${machine[@]}" GPU_ARCH_MODE="$2" base/bin/conda create -qy -p ./env --override-channels "${@:3}"
}

with_conda_build() {
  conda-build "$1/conda-build" --croot "$PWD/$2" --no-anaconda-upload --override-channels "${channels[@]}"
}

with_rattler_build() {
  rattler-build build --recipe "$1/rattler-build" --output-dir "$2" --log-style plain "${channels[@]}"
}

step_own() {
  rm -rf own base
  expect 0 'all tests passed' \
    rattler-build build --recipe "$recipes/recipe.yaml" --output-dir own --log-style plain -c conda-forge
  conda create -qy -p ./base --override-channels -c conda-forge conda > last.log 2>&1
  expect 0 'gpu-arch .*own' base/bin/conda install -qy -n base --override-channels "${channels[@]}" gpu-arch
}

step_filter() {
  expect 0 'libcudnn-9\.10\.' on 7.0 filter --dry-run -c conda-forge libcudnn
  expect 0 'libcudnn-9\.(1[1-9]|[2-9][0-9])\.' on 7.0 off --dry-run -c conda-forge libcudnn
}

step_example() {
  for tool in conda_build rattler_build; do
    rm -rf "$tool"
    expect 0 'saxpy 1\.0 .*: passed' "with_$tool" "$recipes/example" "$tool"
    local saxpy=(-c "file://$PWD/$tool" -c conda-forge saxpy)
    for gpu in 8.6 none; do
      expect 0 'saxpy-1\.0' on "$gpu" filter "${saxpy[@]}"
      test -f env/lib/libsaxpy.so
    done
    for mode in filter off; do
      expect 1 '__cuda_arch' on 9.0 "$mode" "${saxpy[@]}"
    done
  done
}

step_false_claim() {
  rm -rf false_claim false_conda_build false_rattler_build
  cp -r "$recipes/example" false_claim
  sed -i 's/__cuda_arch .*/__cuda_arch >=7.0/' false_claim/*/*.yaml
  for tool in conda_build rattler_build; do
    expect 1 'it claims Hopper \(9\.0\).*libsaxpy\.so' "with_$tool" false_claim "false_$tool"
  done
}

url_of() {
  conda search --json --override-channels -c conda-forge "$1" | sed -n 's/.*"url": "\(.*\)".*/\1/p' | tail -n 1
}

step_cudnn() {
  expect 0 'lost Maxwell .* Pascal .* Volta' \
    base/bin/gpu-arch verify "$(url_of libcudnn=9.20.0.48)" --against "$(url_of libcudnn=9.10.2.21)"
}

[ $# -gt 0 ] || set -- own filter example false_claim cudnn
for step in "$@"; do
  echo "== $step"
  "step_$step"
done
echo "All went as expected."
