# Written by `gpu-arch setup`: shell functions 1. `gpu-arch setup --undo` removes it.
_gpu_arch_launch() {
  if [ -x /@PYTHON@ ] && [ -f /@SOURCE@/pip_gpu_arch/uv/launch.py ]; then
    /@PYTHON@ -I /@SOURCE@/pip_gpu_arch/uv/launch.py "${LC_CTYPE-}" "$@"
  else
    command "$@"
  fi
}
_gpu_arch_uv() {
  case " $* " in
    *" add "*|*" compile "*|*" install "*|*" run "*|*" sync "*) _gpu_arch_launch uv "$@" ;;
    *) command uv "$@" ;;
  esac
}
{ alias uv || typeset -f uv; } >/dev/null 2>&1 || eval 'uv() { _gpu_arch_uv "$@"; }'
{ alias uvx || typeset -f uvx; } >/dev/null 2>&1 || eval 'uvx() { _gpu_arch_launch uvx "$@"; }'
