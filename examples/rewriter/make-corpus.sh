#!/bin/sh
# Assembles kernels/*.s into corpus/*.hsaco.
set -eu
cd "$(dirname "$0")"
mkdir -p corpus
for source in kernels/*.s; do
    name=corpus/$(basename "$source" .s)
    llvm-mc-22 -triple=amdgcn-amd-amdhsa -mcpu=gfx1250 -filetype=obj "$source" -o "$name.o"
    ld.lld-22 -shared "$name.o" -o "$name.hsaco"
    rm "$name.o"
done
