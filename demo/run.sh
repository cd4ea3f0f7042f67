#!/bin/sh
# Runs one demo under gpushim: on the GPU if there is one, else on the simulator. Usage: run.sh BUILD NAME
set -eu
build=$(cd "$1" && pwd)
name=$2
scripts=$(dirname "$0")/simulator.txt

if ! grep -q "^$name:" "$scripts"; then
    echo "There is no demo '$name'. Choose from: $(sed -n 's/^\([a-z_]*\):.*/\1/p' "$scripts" | xargs)" >&2
    exit 2
fi

if [ "$name" != managed_hang ] && nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo "Running demo/$name.cu on the GPU."
    program=$build/demo/gpu/$name
else
    if [ "$name" = managed_hang ]; then
        echo "Running demo/$name.cu on the simulator: no real GPU shows this on demand."
        export GPUSHIM_ON_HANG=kill
    else
        echo "No GPU found: running demo/$name.cu on the simulator."
    fi
    program=$build/demo/sim/$name
    CUDASIM=$(sed -n "s/^$name://p" "$scripts")
    export CUDASIM LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi

status=0
GPUSHIM_TIMEOUT=${GPUSHIM_TIMEOUT:-1s} LD_PRELOAD=$build/lib/libgpushim.so "$program" || status=$?
echo "The demo ended with status $status."
