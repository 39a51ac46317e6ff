# >>> gpu-arch >>> (it made this file)
# `gpu-arch disable --user` removes this.
case ":${PYTHONPATH-}:" in
  *:/@HOME@/.local/share/gpu-arch/hook:*) ;;
  *) export PYTHONPATH=/@HOME@/.local/share/gpu-arch/hook"${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
# <<< gpu-arch <<<
