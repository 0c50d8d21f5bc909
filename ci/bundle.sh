#!/usr/bin/env bash
# Runs the conformance suite and the GPU benchmarks on this machine's GPUs, in under eight minutes.
# `cargo xtask bundle` puts this script, as run.sh, beside the programs that it runs.
#
#   run.sh [--rehearse] [REPORT]
#
# It keeps going after a failure, writes everything to REPORT (report.txt by default), and fails if
# any step did or if there is no GPU. Only --rehearse accepts the simulated driver in place of one.
set -uo pipefail
here=$(dirname "$(realpath "$0")")
rehearse=
[[ ${1-} == --rehearse ]] && rehearse=1 && shift
report=${1:-report.txt}
: >"$report" || exit 1
scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
# With this set, the suite would pass over a real device.
unset SE_SIM_SEED

verdicts=() failures=0

# step NAME LIMIT COMMAND...: runs COMMAND for at most LIMIT seconds, and not past $deadline.
step() {
    local name=$1 limit=$2 start=$SECONDS verdict status
    shift 2
    ((limit > deadline - start)) && limit=$((deadline - start))
    printf '\n=== %s\n' "$name"
    if ((limit <= 0)); then
        verdict="FAILED: no time was left to run it"
    else
        timeout --kill-after=2 "$limit" "$@" </dev/null
        status=$?
        case $status in
            0) verdict=ok ;;
            124) verdict="FAILED: stopped after $limit s" ;;
            *) verdict="FAILED: exit status $status" ;;
        esac
    fi
    [[ $verdict == ok ]] || ((++failures))
    verdicts+=("$(printf '%-36s %4d s  %s' "$name" $((SECONDS - start)) "$verdict")")
}

# One process for each topic, because a device fault lasts as long as its process.
suite() {
    local program=$here/conformance-$1 topics topic
    topics=$(timeout --kill-after=2 10 "$program" --list | sed -n 's/::[^:]*: test$//p' | uniq)
    # If the tests cannot be listed, one run of them all shows why.
    [[ $topics ]] || step "$1 suite" 60 "$program"
    for topic in $topics; do
        step "$1 suite: ${topic##*::}" 60 "$program" "$topic::"
    done
}

# `se launch` from source, with the timer's delay kernel. Its output must end in 0 1 4 9.
launch() {
    local code=$scratch/square.cu out=$scratch/$1.npy
    echo 'extern "C" __global__ void square(int* y) { y[threadIdx.x] = threadIdx.x * threadIdx.x; }' >"$code"
    # shellcheck disable=SC2016
    step "$1 se launch" 20 bash -c '"${@:2}" && [[ $(tail -c 16 "$1" | od -An -td4 | xargs) == "0 1 4 9" ]]' \
        - "$out" "$here/se" launch "$code" square --platform "$1" --block 4 --repeat 100 --out "s32[4]=$out"
}

main() {
    echo "StreamExecutor $(cat "$here/revision"), $(date -u), $(uname -sm), $(nproc) cores"
    local devices platforms=() platform rows row ran_on=hardware
    devices=$(timeout --kill-after=2 30 "$here/se" devices 2>&1)
    echo "$devices"
    for platform in cuda rocm; do
        [[ $'\n'$devices == *$'\n'$platform$'\n  0: '* ]] && platforms+=("$platform")
    done
    if ((${#platforms[@]} == 0)); then
        echo "FAILED: no GPU was found"
        return 1
    elif [[ $devices == *": Simulated "* ]]; then
        ran_on="the SIMULATED driver, which says nothing about hardware"
        [[ $rehearse ]] || { echo "FAILED: no GPU was found, only the simulated driver" && return 1; }
    fi
    echo "Running on $ran_on"

    # A suite that hangs must leave the benchmarks their time.
    deadline=270
    for platform in "${platforms[@]}"; do
        launch "$platform"
        suite "$platform"
    done
    deadline=460
    if [[ ${platforms[0]} == cuda ]]; then
        rows=$("$here/se-bench" --list | grep '^gpu-[^/]*$')
        [[ $rows ]] || step "benchmarks" 10 "$here/se-bench" --only gpu-enqueue
        for row in $rows; do
            step "benchmark $row" 60 "$here/se-bench" --only "$row"
        done
    else
        verdicts+=("benchmarks: not measured, since they need an NVIDIA GPU")
    fi

    printf '\n=== Summary\n'
    printf '%s\n' "${verdicts[@]}"
    echo "$failures steps failed, in $SECONDS s, on $ran_on"
    ((failures == 0))
}

main 2>&1 | tee "$report"
