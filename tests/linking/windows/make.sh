#!/usr/bin/env bash
# Writes the DLLs in this folder. It needs binutils with the i386pep target, as Debian's has.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
link='ld -m i386pep --dll -s --no-insert-timestamp -e 0'

dll() { # NAME SYMBOL
  printf '.globl %s\n%s: ret\n' "$2" "$2" | as -o code.o
  objcopy -O pe-x86-64 code.o code.obj
  printf 'EXPORTS\n%s\n' "$2" > exports.def
  $link code.obj exports.def -o "$1"
}
dll c10.dll torch_check_v1
dll cudart64_110.dll cudaFree
$link -u __imp_torch_check_v1 -u __imp_cudaFree c10.dll cudart64_110.dll -o extension.pyd
install -m 644 c10.dll cudart64_110.dll extension.pyd "$here"
